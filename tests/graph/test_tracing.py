"""A plain slice of a recording is read like a recording; any other takes the general path."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dspk_dask as dk
from dspk_dask._graph.source import from_source
from dspk_dask._graph.tracing import source_of
from tests.signals import assert_filtered, butter, noise, recording

VALUES = np.arange(6 * 40).reshape(6, 40)


def lazy(read=lambda start, stop: VALUES[:, start:stop]):
    options = {"shape": VALUES.shape, "meta": VALUES[:0, :0], "name": "values", "token": "0"}
    return from_source(read, chunks=(7, 7, 1, 15, 10), **options)


@given(st.data())
def test_whatever_is_recognised_reads_the_slices_values(data):
    x, expected = lazy(), VALUES
    for _ in range(data.draw(st.integers(1, 3))):
        axis = data.draw(st.integers(0, 1))
        n = x.shape[axis]
        shuffled = st.lists(st.integers(0, n - 1), min_size=1)
        index = (slice(None),) * axis + (data.draw(st.slices(n) | shuffled),)
        if expected[index].size:
            x, expected = x[index], expected[index]
    np.testing.assert_array_equal(dk.gram(x), expected @ expected.T)
    if (source := source_of(x)) is not None:
        start, stop = sorted(data.draw(st.tuples(*[st.integers(0, x.shape[1])] * 2)))
        np.testing.assert_array_equal(source.read(start, stop), expected[:, start:stop])


@pytest.mark.parametrize("cut", [np.s_[:, 3:30], np.s_[:, :14], np.s_[1:5:2], np.s_[2:, 8:9]])
def test_plain_slices_are_recognised(cut):
    assert source_of(lazy()[cut]) is not None
    assert source_of(lazy()[1:, 2:][cut]) is not None


def test_other_selections_are_not():
    middle_swapped = np.r_[0:7, 13:6:-1, 14:40]
    for x in (lazy()[:, ::2], lazy()[:, ::-1], lazy()[:, middle_swapped], lazy()[:, 3:].persist()):
        assert source_of(x) is None


def test_a_long_window_of_few_rows_is_read_block_by_block():
    lengths = []

    def read(start, stop):
        lengths.append(stop - start)
        return VALUES[:, start:stop]

    np.testing.assert_array_equal(source_of(lazy(read)[1:3, 2:]).read(1, 38), VALUES[1:3, 3:])
    assert max(lengths) == 15


def test_a_slice_is_filtered_on_its_own_with_no_block_waiting(tmp_path):
    x = noise((6, 30_000), np.int16)
    part = recording(x, 5000, on_file=tmp_path)[1:3, 7000:29_000]
    filtered = dk.bandpass(part, 300, 6000)
    assert_filtered(filtered, x[1:3, 7000:29_000], butter([300, 6000]))
    for result in (filtered, dk.scan(part), dk.covariance(filtered[1:, 100:])):
        assert not any("dspk-read" in str(key) for key in dict(result.data.dask))
