"""Scans, reductions and sorts of segments on the GPU.

A tiny segment gets a thread and a medium one a warp. A huge one is cut into parts for many blocks,
and the parts' totals are then segments themselves. Nothing is atomic, so results repeat.
"""

from dspk_dask._backends.cuda.segments.reducing import reduce_labels, reduce_segments
from dspk_dask._backends.cuda.segments.scanning import scan_segments
from dspk_dask._backends.cuda.segments.sorting import sort_segments

__all__ = ["reduce_labels", "reduce_segments", "scan_segments", "sort_segments"]
