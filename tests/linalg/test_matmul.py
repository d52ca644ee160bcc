"""Products in memory."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import dspk_dask as dk
from dspk_dask._backends.cpu import linalg as backend
from dspk_dask.linalg import tuning
from tests.linalg.cases import INTEGERS, SHAPES, VIEWS, assert_is_product, noise


@pytest.mark.parametrize("dtype", ["int16", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("shapes", SHAPES)
def test_shapes_are_numpys(shapes, dtype):
    a, b = (noise(shape, dtype, seed, bits=25) for seed, shape in enumerate(shapes))
    result = dk.matmul(a, b)
    assert_is_product(result, a, b)
    assert isinstance(result, np.ndarray) == isinstance(a @ b, np.ndarray)


@pytest.mark.parametrize("left", [*INTEGERS, "float16", "float32", ">f8", ">i2"])
def test_every_pair_of_types(left):
    for right in [*INTEGERS, "float32", "float64"]:
        a = noise((7, 40), np.dtype(left).newbyteorder("="), bits=28).astype(left)
        b = noise((40, 6), right, 1, bits=5 if left == "float16" else 28)
        assert_is_product(dk.matmul(a, b), a, b)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize("view", VIEWS)
def test_views_are_read_and_left_alone(view, dtype):
    x = noise((2, 3, 20, 20), dtype)
    x.flags.writeable = False
    a = VIEWS[view](x)
    assert_is_product(dk.matmul(a, a), a, a)


@pytest.mark.parametrize("peak", [1, 127, 181, 182, 4096, 32768])
@pytest.mark.parametrize("terms", [1, 511, 513, 1041, 70_001])
def test_sums_at_the_limits_of_float32_stay_exact(peak, terms):
    a = np.full((3, terms), -peak, np.int16)
    a[1, ::2] = 1 - peak
    assert_is_product(dk.matmul(a, a.T), a, a.T)


def test_a_sum_beyond_float64_is_exact():
    a = np.full(2**22 + 1, 65535, np.uint16)
    assert dk.matmul(a, a) == len(a) * 65535**2 > 2**53


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize(
    "shapes", [((70, 90), (90, 50)), ((9, 1, 8, 30), (5, 30, 7)), ((2, 999),) * 2]
)
def test_pieces_cover_the_product(monkeypatch, shapes, dtype):
    monkeypatch.setattr(backend, "_LARGEST_PIECE", 900)
    monkeypatch.setattr(backend, "_CACHED_PIECE", 100)
    a, b = noise(shapes[0], dtype), noise(shapes[1], "int16", 1)
    b = b.T if a.shape == b.shape else b
    assert_is_product(dk.matmul(a, b), a, b)


def test_an_operand_is_not_converted_whole():
    a, b = np.ones((8, 8), np.float32), np.ones((8, 2_000_000), np.int16)
    tracemalloc.start()
    results = dk.matmul(b, b.T), dk.matmul(b.T, a[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (results[0] == 2_000_000).all()
    assert peak < 2 * b.nbytes


@given(st.data(), st.sampled_from(INTEGERS[5:]), st.sampled_from(INTEGERS), st.integers(1, 3))
def test_wide_integers_are_exact_or_an_error(data, left, right, terms):
    a, b = data.draw(arrays(left, (2, terms))), data.draw(arrays(right, (terms, 1)))
    if all(-(2**63) <= value < 2**63 for value in (a.astype(object) @ b.astype(object)).flat):
        assert_is_product(dk.matmul(a, b), a, b)
    else:
        with pytest.raises(OverflowError, match="int64"):
            dk.matmul(a, b)


def test_the_ends_of_int64():
    top = 2**63 - 1
    assert dk.matmul([top - 1, 1], [1, 1]) == top
    assert dk.matmul([-top, -1], [1, 1]) == -top - 1
    assert dk.matmul([top, -top, 3], [top, top, 5]) == 15
    for a, b in (([top, 1], [1, 1]), ([-top, -2], [1, 1]), ([2**32], [2**32]), ([2**62], [2**62])):
        with pytest.raises(OverflowError):
            dk.matmul(a, b)


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (np.ones((2, 3)), np.ones((2, 3)), ValueError, r"\(2, 3\).*second last"),
        (np.ones(3), np.ones(4), ValueError, "only one"),
        (2.0, np.ones(3), ValueError, "scalar"),
        (np.ones((2, 3, 3)), np.ones((4, 3, 3)), ValueError, "broadcast"),
        (np.ones(3), np.ones(3, complex), TypeError, "b has dtype complex128"),
        (np.ones((10**7, 1)), np.ones((1, 10**7)), MemoryError, "chunked Dask array"),
    ],
)
def test_mistakes_are_named(a, b, error, message):
    with pytest.raises(error, match=message):
        dk.matmul(a, b)


def test_tuning_times_a_size_class_once_and_keeps_the_fastest(monkeypatch):
    timed = []

    def seconds_for(routine, product):
        timed.append(routine)
        return 1 if routine is backend.integer_loop else 2

    monkeypatch.setattr(tuning, "_chosen", {})
    monkeypatch.setattr(backend, "seconds_for", seconds_for)
    for terms in (40, 50):
        a, b = noise((4, terms), "int16"), noise((terms, 30), "int16", 1)
        assert_is_product(dk.matmul(a, b, tune=True), a, b)
    assert len(timed) == 6
    assert list(tuning._chosen.values()) == [backend.integer_loop]


@pytest.mark.parametrize("stack", [(3001,), (1,), ()])
def test_a_long_stack_of_small_products_has_numpys_bits(stack):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((*each, 16, 16), np.float32) for each in ((3001,), stack))
    np.testing.assert_array_equal(dk.matmul(a, b), a @ b)
    np.testing.assert_array_equal(dk.matmul(b, a), b @ a)
