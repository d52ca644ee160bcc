"""Batched matrix products straight from cuBLAS.

CuPy's `matmul` wraps int8 sums, and under `CUPY_TF32=1` rounds float32 operands to 10 bits.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dspk_dask._backends.cuda.device import INSTALL, cause_of, cupy, require_current_device
from dspk_dask._errors import DeviceError
from dspk_dask._types import Block

MAX_SIZE = 2**31 - 1
# Some of cuBLAS's kernels have failed beyond 65,535 matrices. A round number keeps alignment.
MAX_BATCH = 2**15


class _Routine(NamedTuple):
    """The names of cuBLAS's constants for one operand type."""

    result: type[np.generic]
    operand_type: str
    result_type: str
    compute_type: str


_ROUTINES: dict[type[np.generic], _Routine] = {
    np.int8: _Routine(np.int32, "CUDA_R_8I", "CUDA_R_32I", "CUBLAS_COMPUTE_32I"),
    np.float32: _Routine(np.float32, "CUDA_R_32F", "CUDA_R_32F", "CUBLAS_COMPUTE_32F_PEDANTIC"),
    np.float64: _Routine(np.float64, "CUDA_R_64F", "CUDA_R_64F", "CUBLAS_COMPUTE_64F"),
}
# Values of cudaDataType, from library_types.h. CuPy exports no name for 32-bit integers.
_DATA_TYPES = {"CUDA_R_32F": 0, "CUDA_R_64F": 1, "CUDA_R_8I": 3, "CUDA_R_32I": 10}


class _Layout(NamedTuple):
    """A stack of matrices as cuBLAS addresses it, in elements."""

    transposed: bool
    leading: int
    batch_stride: int = 0


def batched_product(a: Block, b: Block, out: Block) -> None:
    """`out[i] = a[i] @ b[i]`, for float32, float64, or int8 with an int32 `out`.

    Each matrix needs one contiguous axis, which for `out` is the last. For int8 it is the summed
    axis, and all sizes, strides and offsets are multiples of 4.
    """
    routine = _ROUTINES.get(a.dtype.type)
    if routine is None or b.dtype != a.dtype or out.dtype != routine.result:
        raise TypeError(f"cuBLAS has no product of {a.dtype} and {b.dtype} into {out.dtype}")
    batch, rows, inner = a.shape
    if b.shape[:2] != (batch, inner) or out.shape != (batch, rows, *b.shape[2:]):
        raise ValueError(f"shapes {a.shape} and {b.shape} do not multiply into {out.shape}")
    for stack in (a, b, out):
        require_current_device(stack)
    if out.size == 0 or inner == 0:
        out.fill(0)
        return
    if a.dtype == np.float32:
        require_true_float32(cupy.cuda.runtime.getDevice())
    for start in range(0, batch, MAX_BATCH):
        _gemm(*(stack[start : start + MAX_BATCH] for stack in (a, b, out)))


@cache
def require_true_float32(device: int) -> None:
    """Check, once for each device, a product that TF32 would round. It waits for the device."""
    size, needs_every_bit = 256, 1 + 2.0**-23
    with cupy.cuda.Device(device):
        probe = cupy.full((1, size, size), needs_every_bit, np.float32)
        out = cupy.empty_like(probe)
        _gemm(probe, cupy.eye(size, dtype=np.float32)[None], out)
        if not (out == probe).all():
            raise DeviceError(
                f"cuBLAS on GPU {device} rounds float32 products although asked not to; unset "
                'NVIDIA_TF32_OVERRIDE and CUPY_TF32, or use float64 or device="cpu"'
            )


def is_addressable(stack: Block) -> bool:
    """Whether cuBLAS can read these matrices where they are."""
    return _matrix_layout(stack) is not None and min(stack.strides) >= 0


def _matrix_layout(stack: Block) -> _Layout | None:
    rows, columns = stack.shape[-2:]
    down, across = (stride // stack.itemsize for stride in stack.strides[-2:])
    # The stride of an axis of length one means nothing.
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return _Layout(False, down if rows > 1 else columns)
    if (down == 1 or rows == 1) and across >= rows:
        return _Layout(True, across)
    return None


def _layout(stack: Block, name: str) -> _Layout:
    layout = _matrix_layout(stack)
    batch_stride = stack.strides[0] // stack.itemsize if len(stack) > 1 else 0
    if layout is None or batch_stride < 0:
        raise ValueError(
            f"{name} has strides {stack.strides}; cuBLAS needs one contiguous and none reversed"
        )
    if max(*stack.shape, layout.leading) > MAX_SIZE:
        raise ValueError(
            f"{name} has shape {stack.shape} and strides {stack.strides}; "
            f"cuBLAS counts in int32, so cut it into pieces of at most {MAX_SIZE:,}"
        )
    return layout._replace(batch_stride=batch_stride)


def _library() -> Any:
    try:
        return cupy.cuda.cublas
    except ImportError as error:
        raise DeviceError(f"cuBLAS cannot be loaded ({cause_of(error)}); {INSTALL}") from error


def _gemm(a: Block, b: Block, out: Block) -> None:
    cublas, routine = _library(), _ROUTINES[a.dtype.type]
    of_a, of_b, of_out = _layout(a, "a"), _layout(b, "b"), _layout(out, "out")
    if of_out.transposed:
        raise ValueError(f"out has strides {out.strides}; its last axis must be contiguous")
    batch, rows, columns = out.shape
    operand, result = _DATA_TYPES[routine.operand_type], _DATA_TYPES[routine.result_type]
    one, zero = np.ones(1, routine.result), np.zeros(1, routine.result)

    handle = cupy.cuda.device.get_cublas_handle()
    pointer_mode = cublas.getPointerMode(handle)
    cublas.setPointerMode(handle, cublas.CUBLAS_POINTER_MODE_HOST)
    try:
        # cuBLAS is column-major, so it is asked for outᵀ = bᵀ aᵀ. CuPy sets the current stream.
        cublas.gemmStridedBatchedEx(
            handle,
            *(cublas.CUBLAS_OP_T if of.transposed else cublas.CUBLAS_OP_N for of in (of_b, of_a)),
            *(columns, rows, a.shape[2]),
            one.ctypes.data,
            *(b.data.ptr, operand, of_b.leading, of_b.batch_stride),
            *(a.data.ptr, operand, of_a.leading, of_a.batch_stride),
            zero.ctypes.data,
            *(out.data.ptr, result, of_out.leading, of_out.batch_stride),
            batch,
            getattr(cublas, routine.compute_type),
            cublas.CUBLAS_GEMM_DEFAULT,
        )
    finally:
        cublas.setPointerMode(handle, pointer_mode)
