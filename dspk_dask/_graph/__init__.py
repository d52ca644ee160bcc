"""The graph verbs: the only code that builds Dask graphs. They know no mathematics.

Each verb takes a NumPy, CuPy or Dask array and returns the same kind.
"""

from dspk_dask._graph.arrays import as_array, as_lazy, is_lazy, known_length
from dspk_dask._graph.computing import compute, like_input, loaded, now
from dspk_dask._graph.folding import fold
from dspk_dask._graph.mapping import map_blocks
from dspk_dask._graph.pieces import time_spans
from dspk_dask._graph.sampling import periodic_samples
from dspk_dask._graph.stages import Place, Stage, map_stage
from dspk_dask._graph.windows import Window, collect_windows, map_windows

__all__ = [
    "Place",
    "Stage",
    "Window",
    "as_array",
    "as_lazy",
    "collect_windows",
    "compute",
    "fold",
    "is_lazy",
    "known_length",
    "like_input",
    "loaded",
    "map_blocks",
    "map_stage",
    "map_windows",
    "now",
    "periodic_samples",
    "time_spans",
]
