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

from sagnet_rp.deploy.onnx_file import IR_VERSION

SMOOTHED = 16  # images that a transformer's largest values are taken from
FITTED = 64  # images that a CNN's ranges are taken from
WEIGHTS = {"per_channel": True, "reduce_range": True}  # with all 8 bits, sums overflow on a processor without VNNI


@dataclass(frozen=True)
class Int8Check:
    images: int
    changed: int
    """The labels that differ from the float32 model's."""
    speed_up: float


def quantise(source: bytes, images: Sequence[np.ndarray]) -> bytes:
    """Return the int8 model. A transformer finds its ranges as it runs, and a CNN gets fixed ones from `images`."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load_from_string(source)
    del model.graph.output[1:]
    notes = {note.key: note.value for note in model.metadata_props}
    kinds = [node.op_type for node in model.graph.node]
    with TemporaryDirectory() as folder, ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        stack.callback(setattr, logging.root, "handlers", logging.root.handlers[:])  # it would configure the user's
        logging.disable(logging.WARNING)
        file = Path(folder, "model.onnx")
        if kinds.count("MatMul") > kinds.count("Conv"):
            _smooth(model, images[:SMOOTHED])
            heads = [f"{node.name}_MatMul" for node in model.graph.node if node.op_type == "Gemm"]  # as it renames them
            quantization.quantize_dynamic(model, file, ["MatMul"], nodes_to_exclude=heads, **WEIGHTS)
        else:
            feeds = ({"images": image[None]} for image in images[:FITTED])
            reader: Any = SimpleNamespace(get_next=lambda: next(feeds, None))
            quantization.quantize_static(model, file, reader, activation_type=quantization.QuantType.QUInt8, **WEIGHTS)
        small = onnx.load(file)
    onnx.helper.set_model_props(small, notes)
    small.ir_version = IR_VERSION
    return bytes(small.SerializeToString())


def _smooth(model: Any, images: Sequence[np.ndarray]) -> None:
    """Even out a transformer's channels, of which a few would take all of the 8 bits (Xiao et al. 2023).

    Each product x W becomes (x / s) (s W), where s is the root of the channel's largest x over its largest W.
    """
    import onnxruntime
    from onnx import helper, numpy_helper

    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    products = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    largest: dict[str, Any] = dict.fromkeys((node.input[0] for node in products), 1e-5)
    graph.output.extend(map(helper.make_empty_tensor_value_info, largest))
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    del graph.output[1:], graph.value_info[:]
    for image in images:
        for name, values in zip(largest, session.run([*largest], {"images": image[None]}), strict=True):
            largest[name] = np.maximum(largest[name], abs(values).reshape(-1, values.shape[-1]).max(0))
    for node in products:
        name = node.output[0]
        weight = numpy_helper.to_array(weights[node.input[1]])
        scales = np.sqrt(largest[node.input[0]] / abs(weight).max(1).clip(1e-5))
        new = {f"{name}.factors": 1 / scales, f"{name}.weight": scales[:, None] * weight}
        graph.initializer.extend(numpy_helper.from_array(values, key) for key, values in new.items())
        scaling = helper.make_node("Mul", [node.input[0], f"{name}.factors"], [f"{name}.input"])
        graph.node.insert([*graph.node].index(node), scaling)
        node.input[:] = [f"{name}.input", f"{name}.weight"]


def run_onnx(model: bytes, images: Sequence[np.ndarray]) -> tuple[np.ndarray, float]:
    """Return each image's class, and the median milliseconds for one image at a time."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    labels, times = [], []
    for image in images:
        started = time.perf_counter()
        labels.append(session.run(None, {"images": image[None]})[0].argmax())
        times.append(1000 * (time.perf_counter() - started))
    return np.array(labels), median(times)
