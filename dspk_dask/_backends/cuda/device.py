"""CuPy, once it is known to have a GPU. The rest of the backend imports it from here."""

from typing import Any

from dspk_dask._errors import DeviceError
from dspk_dask._types import Block

INSTALL = "install 'dspk-dask[cuda12]' or 'dspk-dask[cuda13]' to match the driver"


def cause_of(error: Exception) -> str:
    """An error in one line. CuPy wraps a failed import in a page of advice."""
    return " ".join(str(error.__cause__ or error).split())[:200]


def _usable_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        cause = "is not installed" if absent else f"cannot be imported ({cause_of(error)})"
        raise DeviceError(f'no usable GPU: CuPy {cause}; {INSTALL}, or use device="cpu"') from error
    try:
        # Counting devices creates no CUDA context.
        if cupy.cuda.runtime.getDeviceCount() > 0:
            return cupy
        cause = "CUDA finds no device"
    except cupy.cuda.runtime.CUDARuntimeError as error:
        cause = cause_of(error)
    raise DeviceError(
        f"no usable GPU in this process ({cause}); check nvidia-smi, build the graph on a GPU "
        'worker with client.submit if this is a login node, or use device="cpu"'
    )


def _load_compiler() -> None:
    """Now, in one thread: threads that compile while another is loading NVRTC fail."""
    try:
        compiler, _ = cupy.cuda.nvrtc.getVersion()
    except RuntimeError as error:
        raise DeviceError(f"NVRTC cannot be loaded ({cause_of(error)}); {INSTALL}") from error
    # CuPy takes the newest NVRTC that is installed, whichever CUDA it was built for.
    if compiler > (driver := cupy.cuda.runtime.driverGetVersion() // 1000):
        raise DeviceError(
            f"CuPy found the compiler of CUDA {compiler}, whose kernels this CUDA {driver} driver "
            "cannot load: run 'pip uninstall nvidia-cuda-nvrtc', or update the driver"
        )


def require_current_device(array: Block) -> None:
    """Work is queued on the current GPU, where it would not wait for another GPU's results."""
    if array.size and (own := array.device.id) != (current := cupy.cuda.runtime.getDevice()):
        raise DeviceError(
            f"an array is on GPU {own}, but this thread uses GPU {current}: choose the GPU with "
            f"CUDA_VISIBLE_DEVICES, or, for arrays in memory, with cupy.cuda.Device({own})"
        )


cupy = _usable_cupy()
_load_compiler()
