"""A file that changes after it was opened is an error that names it, and never a wrong number."""

import os
import re
import shutil
from functools import partial
from io import FileIO

import numpy as np
import pytest
import zarr

import dspk_dask as dk
from dspk_dask.io import files
from tests.io import writers

VALUES = writers.noise()
FAULTS = ["cut short", "replaced", "missing"]
every_format = pytest.mark.parametrize("write", writers.WRITERS, ids=lambda write: write.__name__)


def damage(file, fault):
    if fault == "cut short":
        os.truncate(file, 100)
    elif fault == "missing":
        file.unlink()
    else:
        # The hardest to notice: a file of the same size and kind, and an older one.
        other = shutil.copyfile(file, file.with_name("other"))
        os.utime(other, (1, 1))
        other.replace(file)


def naming(file):
    """A Zarr chunk that is gone may be known only by its folder."""
    return re.escape(str(file.parent if ".zarr" in str(file) else file))


@every_format
def test_each_fault_under_workers_that_have_read_the_file(tmp_path, write, cluster):
    for fault in FAULTS:
        (folder := tmp_path / fault).mkdir()
        rec, file = dk.open_recording(write(folder, VALUES)), writers.sample_file(folder)
        for values in cluster.run(partial(rec.data.compute, scheduler="sync")).values():
            np.testing.assert_array_equal(values, writers.as_stored(write, VALUES))
        damage(file, fault)
        with pytest.raises(dk.RecordingError, match=naming(file)):
            rec.compute(scheduler=cluster)


def see_instead(path, other):
    """Make this process find another file under a path, as a node with its own copy would."""
    files.FileIO = lambda name: FileIO(other if name == path else name)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_one_worker_only(tmp_path, cluster, fault):
    path = writers.spikeglx(tmp_path, VALUES)
    damage(copy := shutil.copy2(path, tmp_path / "copy"), fault)
    healthy, faulty = cluster.nthreads()

    def read_on(worker, chunks):
        blocks = dk.open_recording(path, chunks=chunks).data
        return cluster.compute(blocks, workers=[worker], sync=True)

    cluster.run(see_instead, path, copy, workers=[faulty])
    try:
        np.testing.assert_array_equal(read_on(healthy, 500), VALUES)
        with pytest.raises(dk.RecordingError, match=naming(path)):
            read_on(faulty, 700)
    finally:
        cluster.run(see_instead, None, None, workers=[faulty])


@every_format
def test_opening_it_again_gives_no_block_that_a_worker_holds(tmp_path, write, cluster):
    (folder := tmp_path / "day").mkdir()
    held = cluster.persist(dk.open_recording(write(folder, VALUES)).data)
    held.compute(scheduler=cluster)
    shutil.rmtree(folder)
    folder.mkdir()
    found = cluster.persist(dk.open_recording(write(folder, ~VALUES)).data)
    np.testing.assert_array_equal(
        found.compute(scheduler=cluster), writers.as_stored(write, ~VALUES)
    )


@pytest.mark.parametrize("write", [writers.saved_zarr, writers.bare_zarr])
def test_a_store_that_is_written_to_in_place(tmp_path, write):
    path = write(tmp_path, VALUES)
    rec = dk.open_recording(path)
    zarr.open_array(path / "signal" if write is writers.saved_zarr else path, mode="r+")[0, 0] = 7
    with pytest.raises(dk.RecordingError, match=r"c/0/0 has changed"):
        rec.compute()
    again = dk.open_recording(path)
    assert again[0, 0] == 7
    assert again.data.name != rec.data.name


def test_a_file_that_is_replaced_during_a_read(tmp_path):
    path = writers.npy(tmp_path, VALUES)
    with pytest.raises(dk.RecordingError, match="has changed"), files.PinnedFile.at(path).opened():
        damage(path, "replaced")


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("library", ["MNE", "SpikeInterface"])
def test_the_file_under_another_librarys_recording(tmp_path, library, fault):
    import mne
    import spikeinterface.core as si

    if library == "MNE":
        file = writers.fif(tmp_path, VALUES)
        rec = dk.as_recording(mne.io.read_raw(file, verbose="error"))
    else:
        file = writers.saved_bin(tmp_path, VALUES)
        rec = dk.as_recording(si.read_binary(file, writers.RATE, "int16", len(VALUES)))
    damage(file, fault)
    with pytest.raises(dk.RecordingError, match=naming(file)):
        rec.compute()
