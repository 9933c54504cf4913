import numpy as np
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from torch import nn

from sagnet_rp.evaluation.charts import confusion_figure
from sagnet_rp.evaluation.occlusion import occlusion_map
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.models.classifier import Classifier


@pytest.mark.parametrize("classes", [2, 7])
def test_the_confusion_image_holds_its_titles(classes):
    panels = {f"{'WAREHOUSE camera ' * n}{n} (validation)": np.eye(classes, dtype=int) for n in (0, 1, 3, 9)}
    figure = confusion_figure(panels, [f"a rather long class name {n}" for n in range(classes)])
    FigureCanvasAgg(figure).draw()
    boxes = [axes.title.get_window_extent() for axes in figure.axes]
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


class RedOrGreen(nn.Module):
    """Class 0 is the brightest red, and class 1 the brightest green, in the left half alone."""

    def forward(self, images):
        return images[:, :2, :, : images.shape[3] // 2].amax((2, 3))


def test_an_occlusion_map_is_bright_where_the_class_was_found():
    model = Classifier("", RedOrGreen(), "rg", Preprocessing(56, None, (0, 0, 0), (1, 1, 1)))
    pixels = torch.zeros(56, 56, 3, dtype=torch.uint8)
    pixels[8:16, 8:16, 0] = pixels[40:48, 40:48, 0] = 255
    heat = occlusion_map(model, pixels, 0)
    assert heat[10:13, 10:13].min() > 0.9 and heat[30:].max() == heat[:, 30:].max() == 0
