"""The kernels of signal conditioning, and their sizes."""

from dspk_dask._backends.cuda.catalogue import entry

RUN_SAMPLES = 8
"""Samples of one channel that a thread takes."""

MAX_SECTIONS = 8
"""Sections whose state a thread holds in registers. Longer filters take several launches."""

SHORTEST_FILTER_RUN = 256

WIDE_GROUP = 64
"""A warp shares the median of a group with more channels than this."""

READ = ("int16", "float32", "float64")
FLOATS = ("float32", "float64")
CONVERSIONS = (*((read, "float32") for read in READ), ("float64", "float64"))

KERNELS = {
    "rescale": entry("signal/channelwise.cu", CONVERSIONS),
    "convolve": entry("signal/channelwise.cu", CONVERSIONS),
    "filter_runs": entry("signal/recursion.cu", READ, FLOATS),
    "chain_states": entry("signal/recursion.cu"),
    "find_levels": entry("signal/reference.cu", FLOATS, [1, 32]),
    "subtract_levels": entry("signal/reference.cu", FLOATS),
    "mix": entry("signal/mix.cu", CONVERSIONS),
}
