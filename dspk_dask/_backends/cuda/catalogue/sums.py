"""The kernels behind sums and sums of products, and their sizes."""

from dspk_dask._backends.cuda.catalogue import NARROW_FLOATS, NARROW_INTEGERS, WIDE_TYPES, entry

SPLIT_SAMPLES = 4096
"""The longest partial sum. The error bound in `quantum.cuh` grows with its square root."""

SAMPLE_PADDING = 128
CHANNEL_PADDING = 16
"""Integer tensor cores want every side of a product to be a multiple of 16."""

MAX_PARTIAL_SUMS = 1024
"""Thread blocks that share the sum of one channel."""

KERNELS = {
    "sum_deviations": entry("sums/centre.cu", NARROW_FLOATS + WIDE_TYPES),
    "centre_splits": entry("sums/centre.cu", WIDE_TYPES),
    "split_integers": entry("sums/digits.cu", NARROW_INTEGERS),
    "find_peaks": entry("sums/digits.cu", NARROW_FLOATS),
    "split_floats": entry("sums/digits.cu", NARROW_FLOATS),
    "add_integer_strip": entry("sums/partials.cu"),
    "add_float_strip": entry("sums/partials.cu"),
    "undo_centring": entry("sums/partials.cu"),
}
