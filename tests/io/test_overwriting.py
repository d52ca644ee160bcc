"""What a save may replace."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import dspk_dask as dk
from tests.io import writers

VALUES = writers.noise(3, 40)


def test_overwriting_must_be_asked_for(path):
    dk.save_recording(VALUES, path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        dk.save_recording(~VALUES, path)
    np.testing.assert_array_equal(dk.open_recording(path), VALUES)


def test_a_folder_of_other_things_is_never_overwritten(path):
    (path / "thesis").mkdir(parents=True)
    with pytest.raises(FileExistsError, match="never overwritten"):
        dk.save_recording(VALUES, path, overwrite=True)


@pytest.mark.parametrize(
    "derive",
    [
        lambda path: dk.open_recording(path),
        lambda path: dk.open_recording([path, path])[::-1, 5:] * 2,
        lambda path: dk.reference(dk.bandpass(dk.open_recording(path), 300, 6000)),
        lambda path: xr.open_dataarray(path, engine="dspk", chunks={}),
        lambda path: (
            xr.open_zarr(path).signal if path.is_dir() else np.memmap(path, "i2", "r")[None, 2:]
        ),
        lambda path: (
            da.from_zarr(str(path / "signal"))
            if path.is_dir()
            else da.from_delayed(dask.delayed(np.fromfile)(str(path), "i2"), (120,), "i2")
        ),
    ],
    ids=["opened", "joined", "filtered", "backend", "plain", "named"],
)
def test_an_input_is_never_overwritten(path, derive):
    dk.save_recording(dk.as_recording(VALUES, sample_rate=30_000), path)
    link = path.with_stem("link")
    link.symlink_to(path)
    for name in (path, link):
        with pytest.raises(ValueError, match="is an input"):
            dk.save_recording(derive(path), name, overwrite=True)
    np.testing.assert_array_equal(dk.open_recording(path), VALUES)
