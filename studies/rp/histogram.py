"""Draw docs/images/rp-histogram.png, and print each channel's median kurtosis.

python -m studies.rp.histogram
"""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from scipy.stats import norm
from torch import Tensor

from benchmarks.rp_inputs import PORTRAIT, SKETCH, relu4_1
from sagnet_rp.files.figures import new_figure, save_figure
from sagnet_rp.rp import RandomProjection, kurtosis

MATRICES = ("gaussian", "bipolar", "ternary", "binary", "fourier")


def draw_histogram(axes: Axes, channel: Tensor, title: str) -> None:
    values = channel.flatten().numpy()
    axes.hist(values, bins=50, density=True, color="#4c78a8")
    grid = np.linspace(*axes.get_xlim(), 200)
    axes.plot(grid, norm.pdf(grid, values.mean(), values.std()), color="#e45756", label="Gaussian, same moments")
    axes.set(title=f"{title}\nkurtosis {float(kurtosis(channel.flatten())):.1f}", yticks=[])
    axes.spines[["top", "right", "left"]].set_visible(False)


def main() -> None:
    features = {"portrait": relu4_1(PORTRAIT, 512), "sketch": relu4_1(SKETCH, 512)}
    projections = {matrix: RandomProjection.preset("paper", matrix=matrix).eval() for matrix in MATRICES}
    for name, maps in features.items():
        after = (f"{matrix} {rp.kurtosis(maps)[1].nanmedian():.2f}" for matrix, rp in projections.items())
        print(f"{name}: before {kurtosis(maps).nanmedian():.1f},", ", ".join(after))

    typical = int(kurtosis(features["sketch"])[0].nanmedian(dim=0).indices)
    channel = features["sketch"][:, typical : typical + 1]
    figure = new_figure(10, 2.8)
    before, *others = figure.subplots(1, 4)
    draw_histogram(before, channel, "Before projection")
    for axes, (matrix, title) in zip(
        others, [("gaussian", "Gaussian matrix"), ("binary", "{0,1} matrix"), ("fourier", "Fourier")], strict=True
    ):
        draw_histogram(axes, projections[matrix].project(channel).values, title)
    before.legend(frameon=False, fontsize=8)
    save_figure(figure, Path("docs/images/rp-histogram.png"), dpi=100)


if __name__ == "__main__":
    main()
