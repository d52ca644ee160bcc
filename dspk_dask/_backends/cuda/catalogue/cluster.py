"""The kernel behind k-means, which shares the tile loop of the distances."""

from dspk_dask._backends.cuda.catalogue import entry
from dspk_dask._backends.cuda.catalogue.distance import PATCH, SLAB_BYTES, SPAN, TILE, TYPES

__all__ = ["KERNELS", "PATCH", "SLAB_BYTES", "SPAN", "TILE"]

KERNELS = {"assign": entry("cluster/assign.cu", TYPES)}
