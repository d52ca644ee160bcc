"""The kernels behind scans, reductions and sorts, and the sizes at which their work is shared."""

from dspk_dask._backends.cuda.catalogue import Entry, entry
from dspk_dask._backends.cuda.tuning import THREADS, WARP

TINY = 16
"""The longest segment that one thread takes alone, where neighbouring threads' reads are apart."""

WARP_PART = 2048
"""The longest that one warp takes. Longer segments are cut into such parts."""

WIDE = 8
"""From this many interleaved slices on, each thread keeps to one slice: their reads coalesce."""

THREAD_PART = 128
"""The longest segment that such a thread takes."""

PER_LANE = 4
"""Neighbouring elements that a lane combines before its warp does."""

RESIDENT_BLOCKS = 2
"""Stating this frees the compiler from saving registers, for which it would spill a few."""

SORTED_PER_THREAD = 16
"""A warp, or else a block, sorts this many for each of its threads. CuPy sorts longer segments."""

MOST_SORT_CALLS = 16
"""More of those longer segments than this are sorted together, in two passes."""

REDUCTION_TYPES = (
    ("float32", "float32"),
    ("float32", "float64"),
    ("float64", "float64"),
    ("int16", "float64"),
    ("int16", "int64"),
    ("int32", "int64"),
    ("int64", "int64"),
    ("uint64", "uint64"),
)
"""Value and accumulator. Other values are converted first; narrow accumulators are widened."""

SCAN_TYPES = (*((*pair, pair[1]) for pair in REDUCTION_TYPES), ("float32", "float64", "float32"))

_EXAMPLE = "CUSTOM_OPERATOR(int32, b != 0 ? b : a)"
_WORDS = ("uint32", "uint64")


def _with_operators(file: str, types: tuple[tuple[str, ...], ...]) -> Entry:
    """A custom operator is compiled when it is met, so two examples stand for it here."""
    custom = [(*some, "Custom") for some in types if some[0] in ("float64", "int64")]
    return entry(file, [*((*some, "Builtin") for some in types), *custom], example=_EXAMPLE)


KERNELS = {
    "reduce_segments": _with_operators("segments/reduce.cu", REDUCTION_TYPES),
    "scan_segments": _with_operators("segments/scan.cu", SCAN_TYPES),
    "sort_tiny": entry("segments/sort.cu", _WORDS),
    "sort_shared": entry("segments/sort.cu", _WORDS, (WARP, THREADS)),
}
