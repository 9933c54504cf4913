"""An ONNX model with 8-bit weights and arithmetic, and how it compares with the model that it came from."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

BLOCK = 128
FITTED = 64  # images that a CNN's ranges are taken from


@dataclass(frozen=True)
class Int8Check:
    images: int
    changed: int
    """The labels that differ from the float32 model's."""
    speed_up: float


def quantise(source: Path, out: Path, images: Sequence[np.ndarray]) -> None:
    """A transformer's activations have outliers, so each block of them gets a scale of its own as the model runs.
    A CNN's get fixed ranges, from `images`.
    """
    import onnx
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

    model = onnx.load(source)
    kinds = [node.op_type for node in model.graph.node]
    with ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        if kinds.count("MatMul") > kinds.count("Conv"):
            config = DefaultWeightOnlyQuantConfig(BLOCK, is_symmetric=True, accuracy_level=4, bits=8)
            (quantiser := MatMulNBitsQuantizer(model, algo_config=config)).process()
            small = quantiser.model.model
        else:
            feeds = ({"images": image[None]} for image in images[:FITTED])
            reader: Any = SimpleNamespace(get_next=lambda: next(feeds, None))
            file = Path(stack.enter_context(TemporaryDirectory()), "model.onnx")
            options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
            quantization.quantize_static(source, file, reader, **options)
            small = onnx.load(file)
    notes = {note.key: note.value for note in model.metadata_props if note.key != "certificate"}
    onnx.helper.set_model_props(small, notes)
    out.write_bytes(small.SerializeToString())


def run_onnx(file: Path, images: Sequence[np.ndarray]) -> tuple[np.ndarray, float]:
    """Each image's class, and the median milliseconds for one image at a time."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session, labels, times = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"]), [], []
    for image in images:
        started = time.perf_counter()
        labels.append(session.run(None, {"images": image[None]})[0].argmax())
        times.append(1000 * (time.perf_counter() - started))
    return np.array(labels), median(times)
