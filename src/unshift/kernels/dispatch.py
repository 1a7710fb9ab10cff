"""Choose the fastest implementation that can run, be traced, or be differentiated."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from unshift.errors import first_line
from unshift.kernels import reference
from unshift.kernels.reference import Correction, Relu

_HAS_TRITON = find_spec("triton") is not None
_GPU_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_uncompiled = False


@contextmanager
def uncompiled() -> Iterator[None]:
    """Plain torch corrects, in every thread: on a few images it is done before a kernel is loaded or compiled."""
    global _uncompiled
    before, _uncompiled = _uncompiled, True
    try:
        yield
    finally:
        _uncompiled = before


def correct(planes: Tensor, correction: Correction, relu: Relu = Relu.NONE, *, overwrite: bool = False) -> Tensor:
    """As `reference.correct`, in the memory order of `planes`. With `overwrite`, the result may be `planes` itself."""
    if _needs_reference(planes, correction):
        return _laid_out_like(planes, reference.correct(planes, correction, relu))
    if torch.compiler.is_compiling():
        return _opaque_kernel(planes, *correction, int(relu))
    if type(planes) is not Tensor or torch._C._functorch.is_functorch_wrapped_tensor(planes):  # no memory to address
        return reference.correct(planes, correction, relu)
    return _kernel(planes, correction, relu, overwrite)


def is_direct(images: Tensor) -> bool:
    """Whether a pass over these images is on the CPU, and nothing traces, transforms or differentiates it."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return False
    return type(images) is Tensor and images.is_cpu and not (images.requires_grad or _uncompiled)


def _needs_reference(planes: Tensor, correction: Correction) -> bool:
    if _uncompiled or torch.compiler.is_exporting() or torch.jit.is_tracing():
        return True
    if torch.is_grad_enabled() and (planes.requires_grad or correction.mix.requires_grad):
        return True
    if planes.is_cuda:
        return not (_HAS_TRITON and planes.dtype in _GPU_TYPES)
    from unshift.kernels import cpu  # numba is slow to import

    return not (planes.is_cpu and cpu.takes(planes))


def _kernel(planes: Tensor, correction: Correction, relu: Relu, overwrite: bool) -> Tensor:
    images, channels, _ = planes.shape
    table, mix, layer_table, _ = correction
    # Kernels read raw memory, so nothing may reach them that they would read out of bounds.
    fits = table.shape[0] == channels and mix.shape in ((1, channels, 4), (images, channels, 4))
    fits = fits and table.is_contiguous() and layer_table.is_contiguous() and mix.stride()[1:] == (4, 1)
    fits = fits and table.dtype == mix.dtype == layer_table.dtype == torch.float32
    if not (fits and images and planes.device == table.device == mix.device == layer_table.device):
        return reference.correct(planes, correction, relu)
    if planes.is_cuda:
        if not triton_runs_on(planes.device):
            return _laid_out_like(planes, reference.correct(planes, correction, relu))
        from unshift.kernels import gpu

        result = gpu.correct(planes, correction, relu, overwrite=overwrite)
    else:
        from unshift.kernels import cpu

        result = cpu.correct(planes, correction, relu, overwrite=overwrite)
    return result if result is planes else _laid_out_like(planes, result)


@cache
def triton_runs_on(device: torch.device) -> bool:
    """Triton needs a C compiler and a recent card, and shows what it lacks only at its first launch."""
    try:
        from unshift.kernels import gpu  # Triton is slow to import

        table, mix = torch.ones(16, 1, device=device), torch.ones(1, 16, 4, device=device)
        gpu.correct(torch.ones(1, 16, 16, device=device), Correction(table, mix, table), Relu.AFTER, overwrite=True)
    except Exception as error:  # the compiler, the assembler and the driver each have their own
        warnings.warn(
            f"Triton cannot run here ({first_line(error)}), so plain torch corrects, more slowly.", stacklevel=2
        )
        return False
    return True


def _laid_out_like(planes: Tensor, result: Tensor) -> Tensor:
    """The model may go on to `view` the result, so it keeps the strides that the activation would have given it."""
    if torch.compiler.is_exporting() or result.stride() == planes.stride():
        return result
    return torch.empty_like(planes).copy_(result)


@torch.library.custom_op("unshift::correct", mutates_args=())
def _opaque_kernel(
    planes: Tensor, table: Tensor, mix: Tensor, layer_table: Tensor, layer_strength: float, relu: int
) -> Tensor:
    """torch.compile calls the kernels through this operator, and does not spend minutes compiling the definition."""
    return _kernel(planes, Correction(table, mix, layer_table, layer_strength), Relu(relu), overwrite=False)


@_opaque_kernel.register_fake
def _(planes: Tensor, table: Tensor, mix: Tensor, layer_table: Tensor, layer_strength: float, relu: int) -> Tensor:
    return torch.empty_like(planes)
