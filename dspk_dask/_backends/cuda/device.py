"""CuPy, once it is known to have a GPU. The rest of the backend imports it from here."""

from typing import Any

from dspk_dask._errors import DeviceError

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


cupy = _usable_cupy()
