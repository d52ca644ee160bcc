"""Pictures show the data under its own labels."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import dspk_dask as dk
from tests.signals import noise, recording


def new_axes():
    return Figure().subplots()


def ticks(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


def test_pictures_hold_the_data_and_refuse_a_whole_recording():
    rec, axes = recording(noise((3, 200)), 50), Figure().subplots(4)
    cov = dk.covariance(rec)
    assert dk.plot.covariance(cov, ax=axes[0]) is axes[0]
    np.testing.assert_array_equal(axes[0].images[0].get_array(), cov)
    line = dk.plot.traces(rec, ax=axes[1], spacing=10).lines[2]
    np.testing.assert_allclose(line.get_ydata(), 2 + (rec[2] - np.median(rec[2])) / 10, atol=1e-5)
    peaks = dk.detect_peaks(rec, threshold=1.5)
    dots = dk.plot.peaks(peaks, ax=axes[2]).collections[0].get_offsets()
    np.testing.assert_allclose(dots, np.c_[peaks.sample_index / 30_000, peaks.channel_index])
    assert len(dk.plot.templates(dk.snippets(rec, peaks), ax=axes[3]).collections) == len(dots)
    with pytest.raises(ValueError, match="at most 16,777,216 values"):
        dk.plot.traces(da.zeros((384, 10**8)))


def test_a_selection_keeps_its_names_and_times():
    rec = recording(noise((6, 3000)), 500)[3:, 1500:]
    ax = dk.plot.covariance(dk.covariance(rec), ax=new_axes())
    names = [str(name) for name in rec.channel.values]
    assert ticks(ax.xaxis) == ticks(ax.yaxis) == names
    assert ticks(dk.plot.traces(rec[1], ax=new_axes()).yaxis) == names[1:2]
    peaks = dk.detect_peaks(rec, threshold=1.5)
    text = np.where(peaks.channel_index > 0, "good", "noise")
    dots = dk.plot.peaks(peaks, labels=text, ax=new_axes()).collections[0]
    np.testing.assert_allclose(dots.get_offsets()[:, 0], (peaks.sample_index + 1500) / 30_000)
    assert len(np.unique(dots.get_facecolors(), axis=0)) == 2
    with pytest.raises(ValueError, match="one for each of"):
        dk.plot.peaks(peaks, labels=text[1:])
    with pytest.raises(ValueError, match="pass one matrix"):
        dk.plot.covariance(rec)


def test_templates_follow_their_dimensions_and_labels():
    def drawn(templates):
        ax = dk.plot.templates(templates, ax=new_axes())
        shapes = {np.shape(each.get_segments())[:2] for each in ax.collections}
        return ticks(ax.xaxis), shapes, [tuple(each.get_color()[0]) for each in ax.collections]

    templates = xr.DataArray(noise((5, 4, 9)), {"label": range(5)}, ("label", "site", "lag"))
    _, _, colours = drawn(templates)
    assert drawn(templates.T) == drawn(templates)
    assert drawn(templates.sel(label=[4, 2])) == (["4", "2"], {(4, 9)}, [colours[4], colours[2]])
    assert drawn(templates.sel(label=3)) == (["3"], {(4, 9)}, [colours[3]])
    assert drawn(templates.isel(site=0).T) == (list("01234"), {(1, 9)}, colours)
    named = templates.assign_coords(channel=("site", list("abcd")))
    assert ticks(dk.plot.templates(named, ax=new_axes()).yaxis) == list("abcd")
