"""The one place that chooses a device and a precision."""

import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import torch

from sagnet_rp.errors import UserError

Precision = Literal["bf16", "fp16", "float32"]


def pick_device(name: str = "auto") -> torch.device:
    """`auto` is the CUDA card if there is one. Apple's `mps` is untested, and so is taken only when named."""
    if name == "auto" or name.startswith("cuda"):
        _check_driver()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9][0-9]{0,3}))?", name):
        raise UserError(f"unknown device {name!r}; choose from auto, cpu, cuda, cuda:N, mps")
    if name == "mps":
        if not torch.backends.mps.is_available():
            raise UserError("device 'mps': this machine has no Apple GPU that torch can use")
        warnings.warn("mps is untested; if it lacks an operation, set PYTORCH_ENABLE_MPS_FALLBACK=1", stacklevel=2)
    if name.startswith("cuda"):
        if int(name.partition(":")[2] or 0) >= torch.cuda.device_count():
            raise UserError(f"device {name!r}: this machine has {torch.cuda.device_count()} CUDA devices")
        _check_kernels(torch.device(name))
    return torch.device(name)


def _check_driver() -> None:
    """torch counts the cards through the driver's own tool, which works where CUDA itself cannot start."""
    if torch.version.cuda and not torch.cuda.is_available() and torch.cuda.device_count():
        raise UserError(
            f"this machine has a GPU, but torch {torch.__version__} cannot start CUDA {torch.version.cuda} on it, most "
            "often because the driver is too old. Install the build for your driver: `uv pip install --reinstall torch "
            "torchvision --torch-backend auto`, or the pip command at https://pytorch.org/get-started/locally/. "
            "To do without the GPU, name the device cpu"
        )


def seed_noise(seed: int, device: torch.device) -> None:
    """Only the generators in use: `torch.manual_seed` visits every kind of device, at 0.7 ms a call."""
    torch.default_generator.manual_seed(seed)
    if device.type in ("cuda", "mps"):
        torch.get_device_module(device).manual_seed(seed)


def _check_kernels(device: torch.device) -> None:
    """Machine code (sm) serves the later cards of its generation, and PTX (compute) serves every later card."""
    built = [(kind, int(n)) for kind, n in re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if not built:
        return
    major, minor = torch.cuda.get_device_capability(device)
    card = 10 * major + minor
    if not any(n <= card and (kind == "compute" or n // 10 == major) for kind, n in built):
        cuda = "12.6" if major < 10 else "13.0"
        raise UserError(
            f"torch {torch.__version__} has no kernels for {describe(device)} (sm_{card}). Install its build for CUDA "
            f"{cuda}: `uv pip install --reinstall torch torchvision --torch-backend cu{cuda.replace('.', '')}`, "
            "or the pip command at https://pytorch.org/get-started/locally/"
        )


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.version.hip) or torch.cuda.get_device_capability(device)[0] >= 8
    if device.type == "mps":
        return False
    if hasattr(torch.cpu, "get_capabilities"):
        capabilities = torch.cpu.get_capabilities()
        return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return torch.cpu._is_avx512_bf16_supported()


def choose_attention(network: torch.nn.Module, device: torch.device, precision: str) -> None:
    """Let timm's attention layers train by plain matrix products where torch's fused kernel is slower.

    That is bf16 on a CPU without AMX, where the fused backward pass alone took a third of a small ViT's step.
    """
    if device.type == "cpu" and precision == "bf16" and not torch.cpu._is_amx_tile_supported():
        for layer in network.modules():
            if getattr(layer, "fused_attn", False):
                layer.fused_attn = False  # type: ignore[assignment]


def pick_precision(name: str, device: torch.device, scaled: bool = False) -> Precision:
    """`auto` is bf16 only where the hardware has it: emulated, it can be 500 times slower than float32.

    A caller with a gradient scaler says `scaled`. It may ask for fp16, and gets that on a CUDA card without bf16.
    """
    choices = ["auto", "bf16", *(["fp16"] if scaled else []), "float32"]
    if name not in choices:
        raise UserError(f"unknown precision {name!r}; choose from {', '.join(choices)}")
    if name == "float32":
        return "float32"
    if name == "fp16":
        return "fp16"
    if has_native_bf16(device):
        return "bf16"
    if name == "bf16":
        warnings.warn(f"{describe(device)} has no native bf16: this can be so slow that it looks hung", stacklevel=2)
        return "bf16"
    return "fp16" if scaled and device.type == "cuda" else "float32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16
    return torch.autocast(device.type, dtype=dtype, enabled=precision in ("bf16", "fp16"))


@contextmanager
def exact_float32() -> Iterator[None]:
    """Turn TF32 off, whose products keep 10 bits of float32's 23. As a decorator it is `@exact_float32()`."""
    backends: Any = torch.backends
    operations = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul]
    with ExitStack() as restore:
        for operation in operations:
            restore.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
        # torch refuses to read its older switches where they disagree with the newer, so both kinds move together.
        with suppress(RuntimeError):
            restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            restore.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
            backends.cudnn.allow_tf32 = False
        for operation in operations:
            operation.fp32_precision = "ieee"
        yield


def describe(device: torch.device) -> str:
    """The card's or the processor's name."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple GPU"
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    threads = torch.get_num_threads()
    return f"{model[1] if model else platform.machine()}, {threads} thread{'s' * (threads != 1)}"
