"""Inputs that break other tools, and the corners of the arguments."""

import itertools
import math
import operator
import pickle

import dask.array as da
import numpy as np
import pytest

import dspk_dask as dk


def test_a_hundred_million_float32_ones_end_at_a_hundred_million():
    ones = da.ones(10**8, dtype=np.float32, chunks=3 * 10**7)
    assert dk.reduce(ones).compute() == 10**8
    assert dk.scan(ones)[-1].compute() == 10**8
    assert dk.scan(ones).dtype == np.float32


@pytest.mark.parametrize("chunks", [None, 7001])
def test_a_grouped_std_survives_a_large_offset(chunks):
    random = np.random.default_rng(0)
    values, labels = 1e6 + random.uniform(0, 0.01, 60_000), random.integers(0, 3, 60_000)
    x, centred = (values if chunks is None else da.from_array(values, chunks)), values - 1e6
    by_label = dk.reduce_by_label(x, labels, "std", n_labels=3)
    np.testing.assert_allclose(by_label, [centred[labels == k].std() for k in range(3)], rtol=1e-6)
    by_segment = dk.segmented_reduce(x, [0, 20_000, 40_000, 60_000], "std")
    np.testing.assert_allclose(by_segment, centred.reshape(3, -1).std(axis=1), rtol=1e-6)


def test_one_nan_and_one_huge_segment_among_a_million_tiny_ones():
    lengths = np.full(1_000_001, 2)
    lengths[400_000] = 2_000_000
    offsets, values = np.cumsum([0, *lengths]), np.ones(4_000_000, np.float32)
    values[offsets[7] + 1] = np.nan
    expected = np.where(np.arange(len(lengths)) == 7, np.nan, lengths)
    np.testing.assert_array_equal(dk.segmented_reduce(values, offsets), expected)
    scanned = dk.segmented_scan(values, offsets)
    np.testing.assert_array_equal(scanned[offsets[1:] - 1], expected)
    assert np.isnan(scanned).sum() == 1


def test_values_are_converted_before_the_first_operation():
    assert dk.reduce(np.array([0.75, 0.75, 0.75]), dtype="int16") == 0
    assert dk.reduce(np.array([255, 1], np.int16), "min", dtype="int8") == -1
    assert dk.scan(np.full(3, 32767, np.int16)).tolist() == [32767, 65534, 98301]
    assert dk.reduce(np.ones(300, bool)) == 300
    assert dk.reduce(np.full(2, 2**62, np.uint64)) == 2**63


def test_a_whole_reduction_is_a_scalar_and_lists_are_accepted():
    assert dk.reduce([1, 2, 3]) == 6
    assert isinstance(dk.reduce([1, 2, 3]), np.int64)
    assert dk.segmented_reduce([1, 2, 3], (0, 2)).tolist() == [3]
    assert dk.segmented_reduce([1, 2, 3], ([], [])).tolist() == []


def test_empty_lazy_keys_in_other_chunks_than_the_values():
    runs = dk.reduce_by_key(da.zeros(0, chunks=((0, 0),)), da.zeros(0, chunks=((0,),)))
    assert [part.compute().shape for part in runs] == [(0,), (0,)]


def test_one_slice_beside_an_empty_chunk_shares_lazy_keys():
    x, keys = da.ones((1, 4), chunks=((1, 0), 2)), da.arange(4, chunks=2) // 3
    assert dk.reduce_by_key(x, keys).values.compute().tolist() == [[3, 1]]


def test_long_and_many_segments_sort_like_numpy():
    random = np.random.default_rng(0)
    offsets = np.cumsum([0, *range(0, 300, 7), 2048, 2049, 5000, *[700] * 100])
    values = random.integers(0, 1000, offsets[-1]).astype(np.float32)
    pairs = itertools.pairwise(offsets)
    order = np.concatenate([a + np.argsort(values[a:b], kind="stable") for a, b in pairs])
    np.testing.assert_array_equal(dk.segmented_argsort(values, offsets), order)
    np.testing.assert_array_equal(dk.segmented_sort(values, offsets), values[order])


@pytest.mark.parametrize("chunks", [None, 2])
def test_keys_and_payloads_may_be_text(chunks):
    def put(values):
        return np.array(values) if chunks is None else da.from_array(np.array(values), chunks)

    values, keys = dk.reduce_by_key(put([1, 2, 3, 4]), put(["a", "b", "b", "a"]))
    assert (np.asarray(values).tolist(), np.asarray(keys).tolist()) == ([1, 5, 4], ["a", "b", "a"])
    _, moved = dk.segmented_sort(put([[3, 1, 2], [1, 3, 2]]), [0, 3], payload=put(["c", "a", "b"]))
    assert np.asarray(moved).tolist() == [["a", "b", "c"], ["c", "b", "a"]]


def test_chunks_of_unknown_size():
    values = np.arange(20)
    lazy, is_kept = da.from_array(values, 4), (values % 3 > 0) & (values // 4 != 2)
    mask = da.from_array(is_kept, 4)
    x, kept = lazy[mask], values[is_kept]
    assert dk.reduce(x, "mean").compute() == kept.mean()
    np.testing.assert_array_equal(dk.scan(x).compute(), kept.cumsum())
    by_label = np.bincount(kept // 7, kept)
    np.testing.assert_array_equal(dk.reduce_by_label(x, x // 7, n_labels=3).compute(), by_label)
    np.testing.assert_array_equal(dk.reduce_by_key(x, x // 7).values.compute(), by_label)
    np.testing.assert_array_equal(
        dk.scan_by_key(x, x // 7).compute(), dk.scan_by_key(kept, kept // 7)
    )
    rows = da.stack([lazy, 2 * lazy], axis=1)[mask]
    np.testing.assert_array_equal(dk.segmented_reduce(rows, [0, 2]).compute(), 3 * kept[:, None])
    for function in (dk.segmented_reduce, dk.segmented_scan, dk.segmented_sort):
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            function(x, [0, 2])
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        dk.reduce_by_label(x, kept, n_labels=20)


def test_out_may_be_wider_and_may_overlap_the_values():
    values = np.arange(1, 7)
    out = np.full(8, 0.5)
    dk.segmented_scan(values, [0, 2, 5], out=out, out_begins=[6, 1])
    assert out.tolist() == [0.5, 3, 7, 12, 0.5, 0.5, 1, 3]
    dk.segmented_scan(values, [0, 4], out=values, out_begins=[2])
    assert values.tolist() == [1, 2, 1, 3, 6, 10]


def _helper(a, b):
    return a if b == 0 else b


@pytest.mark.parametrize(
    ("function", "identity", "expected"),
    [
        (operator.add, 0, [12, 12, 30]),
        (math.gcd, 0, [12, 12, 6]),
        (np.hypot, 0.0, [12, 12, math.hypot(12, 18)]),
        (lambda a, b: _helper(a, b), 0, [12, 12, 18]),  # Numba cannot compile this one.
    ],
)
def test_any_callable_is_an_operator(function, identity, expected):
    result = dk.scan(np.array([12, 0, 18]), dk.Operator(function, identity))
    np.testing.assert_allclose(result, expected, rtol=1e-15)


def test_an_exception_in_an_operator_reaches_the_caller():
    def compiled(a, b):
        if b < 0:
            raise ValueError("negative")
        return a + b

    with pytest.raises(RuntimeError, match="raised an exception"):
        dk.reduce(np.array([1, -1]), dk.Operator(compiled, 0))
    with pytest.raises(ValueError, match="negative"):
        dk.reduce(np.array([1, -1]), dk.Operator(lambda a, b: compiled(a, b), 0))


def test_an_operator_equals_its_pickled_copy_and_no_other():
    op = dk.Operator(max, 0)
    assert pickle.loads(pickle.dumps(op)) == op != dk.Operator(min, 0)


def test_as_indices_converts_only_the_prefix():
    x = np.array([0, 3, 70_000, -1])
    np.testing.assert_array_equal(dk.as_indices(x, "uint8", count=2), np.uint8([0, 3]), strict=True)
    lazy = dk.as_indices(da.from_array(x, 3), "int32", count=3)
    np.testing.assert_array_equal(lazy.compute(), np.int32([0, 3, 70_000]), strict=True)
    assert dk.as_indices(np.uint16([1, 2])).dtype == np.int64
