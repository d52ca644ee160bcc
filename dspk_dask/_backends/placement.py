"""Where data arrays are, and how much room there is."""

from dspk_dask._backends import backend_of, device_of
from dspk_dask._errors import DeviceError
from dspk_dask._limits import host_memory_bytes
from dspk_dask._types import Array, is_cupy


def require_one_device(**arrays: Array) -> None:
    devices = {name: device_of(array).upper() for name, array in arrays.items()}
    if len(set(devices.values())) > 1:
        places = " and ".join(f"{name} is on the {device}" for name, device in devices.items())
        raise DeviceError(f"{places}: move one with to_device or to_host")


def memory_bytes(array: Array) -> int:
    """The size of the memory that holds the array's blocks, in this process's machine."""
    if is_cupy(array):
        return int(backend_of(array).xp.cuda.runtime.memGetInfo()[1])
    return host_memory_bytes()
