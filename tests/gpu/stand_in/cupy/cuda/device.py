from dataclasses import dataclass

from cupy.cuda import runtime


@dataclass
class Device:
    id: int = 0
    compute_capability = "80"

    def __enter__(self):
        if self.id != runtime.getDevice():
            raise runtime.CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        return self

    def __exit__(self, *error):
        pass

    @property
    def attributes(self):
        return {"MultiProcessorCount": 4, "MaxSharedMemoryPerBlock": 48 * 1024, "WarpSize": 32}

    @property
    def mem_info(self):
        return runtime.memGetInfo()

    def synchronize(self):
        runtime.deviceSynchronize()


def get_cublas_handle():
    return 1
