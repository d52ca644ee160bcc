"""The kernels behind softmax. They share out slices at the sizes of the `segments` family."""

from dspk_dask._backends.cuda.catalogue import entry, segments

RESIDENT_BLOCKS = segments.RESIDENT_BLOCKS

_FLOATS = ("float32", "float64")

KERNELS = {
    "sum_exponentials": entry("probabilities/softmax.cu", _FLOATS),
    "scale_exponentials": entry("probabilities/softmax.cu", _FLOATS),
}
