"""Signal conditioning on the device. Only `medians` waits for it, in CuPy's sort."""

from dspk_dask._backends.cuda.signal.passes import (
    convolve,
    means,
    medians,
    mix,
    rescale,
    subtract_reference,
)
from dspk_dask._backends.cuda.signal.recursion import run_sections

__all__ = ["convolve", "means", "medians", "mix", "rescale", "run_sections", "subtract_reference"]
