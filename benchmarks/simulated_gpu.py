"""What a GPU would be asked to do, found without one: tensors on the `meta` device have shapes and no values."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

GPU = torch.device("meta")
aten = torch.ops.aten


class DeviceMix(AssertionError):
    """A real GPU would refuse this operation."""


@dataclass
class Work:
    operations: Counter[str] = field(default_factory=Counter)
    """By name, without views and allocations, which launch nothing."""
    uploads: int = 0
    waits: list[str] = field(default_factory=list)
    """Where the host would stop until the device has caught up."""


class _Shape(NamedTuple):
    size: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype


_RESULTS: dict[str, Any] = {}


def _shapes(values: Any) -> Any:
    if isinstance(values, Tensor):
        return _Shape(values.shape, values.stride(), values.dtype)
    return type(values)(map(_shapes, values)) if isinstance(values, list | tuple) else values


def _tensors(shapes: Any) -> Any:
    if isinstance(shapes, _Shape):
        return torch.empty_strided(shapes.size, shapes.strides, dtype=shapes.dtype, device=GPU)
    return type(shapes)(map(_tensors, shapes)) if isinstance(shapes, list | tuple) else shapes


def _result(func: Any, args: Any, kwargs: Any) -> Any:
    """torch works out a result's shape in Python, and slowly. So it is asked once for each shape of the arguments."""
    if func.is_view or torch.Tag.inplace_view in func.tags or "out" in kwargs:
        return func(*args, **kwargs)
    key = repr((func, _shapes(args), _shapes([*kwargs.items()])))
    if key not in _RESULTS:
        _RESULTS[key] = _shapes(func(*args, **kwargs))
    return args[0] if func._schema.is_mutable and _RESULTS[key] else _tensors(_RESULTS[key])


class _Operations(TorchDispatchMode):
    """Whatever the host reads from the device is 1."""

    def __init__(self, work: Work) -> None:
        super().__init__()
        self.work = work

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        given = (each for value in (*args, *kwargs.values()) for each in (value if type(value) is list else [value]))
        tensors = [value for value in given if isinstance(value, Tensor)]
        if not any(tensor.is_meta for tensor in tensors) and kwargs.get("device") != GPU:
            return func(*args, **kwargs)
        if func is aten._local_scalar_dense.default:
            self.work.waits.append("a number is read")
            return torch.ones((), dtype=args[0].dtype).item()
        if name in ("_to_copy", "copy_"):
            source = args[name == "copy_"]
            target = args[0].device if name == "copy_" else kwargs.get("device") or source.device
            if target != GPU:
                self.work.waits.append("a tensor is downloaded")
                return args[0] if name == "copy_" else torch.ones(source.shape, dtype=kwargs.get("dtype", source.dtype))
            if source.is_cpu:
                self.work.uploads += 1
                self.work.waits += [] if kwargs.get("non_blocking") or args[2:] == (True,) else ["an upload blocks"]
                return func(*args, **kwargs)
        elif any(tensor.is_cpu and tensor.ndim for tensor in tensors):
            raise DeviceMix(f"{name} gets tensors on the host and on the device")
        if name == "nonzero":  # other operations whose result's shape depends on values raise by themselves
            self.work.waits.append("a shape is read")
            return args[0].new_empty(1, args[0].ndim, dtype=torch.long)
        result = None if name.startswith(("_fused_sgd", "_fused_adam")) else _result(func, args, kwargs)
        if not func.is_view and "empty" not in name and name != "_unsafe_view":
            self.work.operations[name] += 1
        return result


class _Constructors(TorchFunctionMode):
    """`torch.tensor(values, device=...)` is a blocking upload, of which the `meta` device shows no operation."""

    def __init__(self, work: Work) -> None:
        super().__init__()
        self.work = work

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        from_values = func in (torch.tensor, torch.as_tensor, Tensor.new_tensor) and not isinstance(args[-1], Tensor)
        if from_values and result.is_meta:
            self.work.uploads += 1
            self.work.waits.append("an upload blocks")
        return result


@contextmanager
def simulated_gpu() -> Iterator[Work]:
    """Count the work given to `GPU`, and raise `DeviceMix` where host and device tensors meet."""

    def as_on_a_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda device_type="cpu", *args, **kwargs: function("cpu", *args, **kwargs)

    work = Work()
    with ExitStack() as stack:
        for name in ("autocast", "is_autocast_enabled", "get_autocast_dtype"):
            stack.enter_context(patch.object(torch, name, as_on_a_cpu(getattr(torch, name))))
        stack.enter_context(patch("torch.optim.optimizer._get_fused_kernels_supported_devices", lambda: ["meta"]))
        # Otherwise a module that moves to `meta` gets new parameters, which on a real GPU it does not.
        stack.enter_context(patch("torch.__future__._swap_module_params_on_conversion", True))
        stack.enter_context(_Constructors(work))
        stack.enter_context(_Operations(work))
        yield work


class _AnyDevice(CPUAccelerator):
    def setup_device(self, device: torch.device) -> None:
        pass


class _Counted(BaseException):
    """Carries the work so far, without that of Lightning's teardown."""


class _SecondStep(Callback):
    """Counts from the start of the second step to that of the third, whose batch is made in between. Stops there."""

    def __init__(self, work: Work) -> None:
        self.work, self.counting = work, False

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        if trainer.global_step == 2:
            raise _Counted(copy.deepcopy(self.work))
        if trainer.global_step == 1 and not self.counting:
            self.counting = True
            vars(self.work).update(vars(Work()))


def work_of_a_step(job: Callable[[], object]) -> Work:
    """The work of one step of whatever `job` trains, with its batch, optimizer and callbacks. The job then stops."""
    with ExitStack() as stack:

        def trainer_on_gpu(**options: Any) -> Trainer:
            strategy = SingleDeviceStrategy(GPU)
            strategy.teardown = lambda: None  # type: ignore[method-assign]
            callbacks = [_SecondStep(stack.enter_context(simulated_gpu())), *options["callbacks"]]
            options.update(accelerator=_AnyDevice(), strategy=strategy, callbacks=callbacks)
            return Trainer(**options)

        try:
            with patch("sagnet_rp.runs.trainer.Trainer", trainer_on_gpu):
                job()
        except _Counted as counted:
            return counted.args[0]
    raise AssertionError("the job ended before its third step")
