import os
from functools import partial

import numpy as np
import pytest

import dspk_dask as dk
from tests.signals import noise, recording


def die_once(mark, block, block_id=None):
    if block_id == (0, 13) and not mark.exists():
        mark.touch()
        os._exit(1)
    return block


def test_a_killed_worker_changes_no_bit(cluster, tmp_path):
    clean = dk.highpass(recording(noise((4, 60_000), np.int16), 3000, on_file=tmp_path), 900).data
    fatal = clean.map_blocks(partial(die_once, tmp_path / "died"), meta=clean._meta)
    survived = dk.covariance(fatal).compute(scheduler=cluster)
    cluster.wait_for_workers(2)
    assert (tmp_path / "died").exists()
    np.testing.assert_array_equal(survived, dk.covariance(clean))


@pytest.mark.parametrize("prepare", [lambda rec: rec, lambda rec: dk.highpass(rec, 900)])
def test_only_small_states_cross_between_workers(cluster, tmp_path, prepare):
    def bytes_sent():
        sent = cluster.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        return sum(sent.values())

    rec = recording(noise((4, 2_000_000), np.int16), 100_000, on_file=tmp_path)
    before = bytes_sent()
    dk.covariance(prepare(rec)).compute(scheduler=cluster)
    assert bytes_sent() - before < 20 * 2000 < rec.nbytes / 100
