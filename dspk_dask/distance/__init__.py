"""Distances between points, and nearest neighbours."""

from dspk_dask.distance.neighbors import nearest
from dspk_dask.distance.pairwise import pairwise_distances

__all__ = ["nearest", "pairwise_distances"]
