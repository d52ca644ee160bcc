"""The kernels behind distances and nearest neighbours, and their sizes."""

from dspk_dask._backends.cuda.catalogue import entry
from dspk_dask._backends.distance import METRICS

TILE = 64
"""Points of each side that a thread block takes at once."""

PATCH = 4
"""Points of each side that one thread takes."""

SLAB_BYTES = 64
"""How much of each point is in shared memory at once."""

SPAN = 32
"""Features in a plain sum, before it is carried. A multiple of any slab."""

BUSY_BLOCKS = 1024
"""Thread blocks that fill a large GPU."""

_STRUCTS = [name.capitalize() for name in METRICS]
TYPES = ("float32", "float64")

KERNELS = {
    "fill_distances": entry("distance/matrix.cu", _STRUCTS, TYPES),
    "find_nearest": entry("distance/nearest.cu", _STRUCTS, TYPES),
    "normalise": entry("distance/units.cu", TYPES),
}
