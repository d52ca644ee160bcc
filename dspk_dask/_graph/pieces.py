"""The pieces in which the cores share an array in memory.

They depend on nothing but the array, so results repeat on any machine.
"""

from dspk_dask._graph.arrays import is_lazy
from dspk_dask._graph.chunks import Chunks, slices_of, spans_of
from dspk_dask._graph.source import BLOCK_BYTES
from dspk_dask._types import Array, Block, is_cupy

_PIECES = 16
_SMALLEST_BYTES = 2**21
_SMALLEST_WORK = 2**23  # Multiply-adds, about 0.2 ms: less does not pay for a thread.


def pieces_of(x: Array, at_least_bytes: int = 0, *, whole: int | None = None) -> Chunks:
    """A lazy array's own chunks, or else pieces in which the axis `whole` is not cut."""
    return x.chunks if is_lazy(x) else _cut(x, max(_SMALLEST_BYTES, at_least_bytes), whole)


def time_spans(x: Array) -> list[tuple[int, int]]:
    """The non-empty stretches of a `(..., channel, time)` array that each make a task's work."""
    spans = spans_of(pieces_of(x, whole=x.ndim - 2)[-1])
    return [(start, stop) for start, stop in spans if stop > start]


def row_pieces(x: Block, partners: int) -> list[slice]:
    """Rows for each thread, where each row meets `partners` others."""
    fewest = max(_SMALLEST_WORK // ((x.shape[1] + 4) * (partners + 8)), 64)
    return slices_of(_cut(x, min(fewest * x.shape[1] * x.itemsize, BLOCK_BYTES), whole=1)[0])


def _cut(x: Block, smallest_bytes: int, whole: int | None) -> Chunks:
    """The slowest axes are cut first, so pieces of a dense array are dense."""
    chunks, n_bytes = [(size,) for size in x.shape], x.nbytes
    wanted = max(min(n_bytes // _PIECES, BLOCK_BYTES), smallest_bytes, 1)
    for axis in sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis])):
        if n_bytes >= 2 * wanted and axis != whole and not is_cupy(x):
            size = x.shape[axis]
            count = min(n_bytes // wanted, size)
            chunks[axis] = tuple((size + k) // count for k in range(count))
            n_bytes //= count
    return tuple(chunks)
