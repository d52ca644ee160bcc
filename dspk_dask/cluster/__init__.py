"""K-means.

A fit draws a weighted sample (`sampling`), finds good centres on it in memory (`seeding`), and
then runs `lloyd` over all the points, one fused pass for each step.
"""

from dspk_dask.cluster.kmeans import KMeans

__all__ = ["KMeans"]
