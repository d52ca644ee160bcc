"""Tasks that are named, or copied, by our own verbs."""

import dask
import dask.array as da
import numpy as np

import dspk_dask as dk
from tests.signals import noise


def test_a_square_operand_and_its_transpose_get_different_keys():
    x, square = noise((4, 4), float), noise((4, 4), float, seed=1)
    lazy = da.from_array(x, (4, 2))
    for operation in (dk.matmul, dk.mix_channels, dk.pairwise_distances):
        both = dask.compute(operation(lazy, square), operation(lazy, square.T))
        np.testing.assert_allclose(both, [operation(x, square), operation(x, square.T)])


def test_input_that_a_cluster_rechunks_peer_to_peer(cluster):
    x = noise((600, 8), float)
    with cluster.as_current(), dask.config.set(scheduler="distributed"):
        lazy = da.from_array(x, (600, 2)).map_blocks(np.copy).rechunk((100, 8), method="p2p")
        centres = dk.KMeans(3, init=x[:3], max_iter=2).fit(lazy).cluster_centers_
        distances, product = dask.compute(dk.pairwise_distances(lazy), dk.matmul(lazy, lazy.T))
    np.testing.assert_allclose(
        centres, dk.KMeans(3, init=x[:3], max_iter=2).fit(x).cluster_centers_
    )
    np.testing.assert_allclose(distances, dk.pairwise_distances(x))
    np.testing.assert_allclose(product, x @ x.T)
