"""A model as an ONNX file, which old runtimes load and which says nothing of the machine that wrote it."""

import logging
import warnings

import torch
from torch import Tensor, nn

from sagnet_rp.models.backbones import classifier_of
from sagnet_rp.models.classifier import Classifier

OPSET, IR_VERSION = 18, 8
"""The oldest that torch's exporter writes."""


class _WithFeatures(nn.Module):
    """Gives the classifier's input too, by which `predict.py` tells foreign images."""

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        taken: list[Tensor] = []
        with classifier_of(self.model.backbone).register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0])):
            logits = self.model(images)
        return logits, taken[0].flatten(1).unflatten(0, (-1, self.model.preprocessing.view_count)).mean(1)


def onnx_bytes(model: Classifier, metadata: dict[str, str]) -> bytes:
    """Return the graph from `images` to `logits` and `features`, for a batch of any size."""
    example = torch.zeros(2, 3, model.preprocessing.size, model.preprocessing.size)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            _WithFeatures(model).eval(),
            (example,),
            input_names=["images"],
            output_names=["logits", "features"],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program
    program.model.metadata_props.clear()
    program.model.metadata_props.update(metadata)
    program.model.ir_version = IR_VERSION
    proto = program.model_proto
    graph = proto.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")  # the exporter's stack traces, with the paths of this install
        part.ClearField("doc_string")
    return bytes(proto.SerializeToString())
