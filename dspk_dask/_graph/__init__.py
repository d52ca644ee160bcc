"""The graph verbs: the only code that builds Dask graphs. They know no mathematics.

Each verb takes a NumPy, CuPy or Dask array and returns the same kind.
"""

from dspk_dask._graph.arrays import as_array, is_lazy, known_length
from dspk_dask._graph.computing import compute
from dspk_dask._graph.folding import fold
from dspk_dask._graph.mapping import map_blocks
from dspk_dask._graph.sampling import periodic_samples

__all__ = [
    "as_array",
    "compute",
    "fold",
    "is_lazy",
    "known_length",
    "map_blocks",
    "periodic_samples",
]
