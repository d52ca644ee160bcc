"""What the stand-in claims about CuPy. On hardware, the same tests check those claims."""

import pickle

import numpy as np
import pytest
import xarray as xr

from tests.gpu.record_cupy_api import TABLE, table_of

HOST = np.arange(6.0).reshape(2, 3)
REFUSED = {
    "conversion to NumPy": (TypeError, lambda cp, x: np.asarray(x)),
    "a host operand": (TypeError, lambda cp, x: x + HOST),
    "a host operand on the left": (TypeError, lambda cp, x: HOST * x),
    "a host operand in a comparison": (TypeError, lambda cp, x: x < HOST),
    "a list operand": (TypeError, lambda cp, x: cp.add(x, [1, 2, 3])),
    "a host part": (TypeError, lambda cp, x: cp.concatenate([x, HOST])),
    "a host value": ((TypeError, ValueError), lambda cp, x: x.__setitem__(..., HOST)),
    "an object array": (ValueError, lambda cp, x: cp.asarray([None])),
    "where= in a reduction": (TypeError, lambda cp, x: np.sum(x, where=True)),
    "initial= in a reduction": (TypeError, lambda cp, x: x.max(initial=0)),
    "where= in a ufunc": (TypeError, lambda cp, x: cp.add(x, x, where=True)),
    "mode= in take": (TypeError, lambda cp, x: x.take(0, mode="clip")),
    "stable= in a sort": (TypeError, lambda cp, x: cp.sort(x, stable=True)),
    "another kind of sort": (ValueError, lambda cp, x: x.argsort(kind="quicksort")),
    "sorting a view in place": (NotImplementedError, lambda cp, x: x.T.sort()),
    "casting= in astype": (TypeError, lambda cp, x: x.astype(int, casting="safe")),
    "a running maximum": (NotImplementedError, lambda cp, x: np.maximum.accumulate(x)),
    "maximum.reduce": (NotImplementedError, lambda cp, x: cp.maximum.reduce(x)),
    "maximum.reduceat": (NotImplementedError, lambda cp, x: cp.maximum.reduceat(x, [0])),
    "a function that CuPy lacks": (TypeError, lambda cp, x: np.insert(x, 0, 0)),
    "a flag that CuPy lacks": (AttributeError, lambda cp, x: x.flags.writeable),
    "use as an index": (TypeError, lambda cp, x: range(x[0, 0])),
    "hashing": (TypeError, lambda cp, x: hash(x)),
}
LIKE_NUMPY = {
    "sorting": lambda xp, x: xp.take_along_axis(x, xp.argsort(-x), 1),
    "searching": lambda xp, x: xp.searchsorted(x[0], x[1] - 3, side="right"),
    "cumsum": lambda xp, x: np.cumsum(x.T, axis=0, dtype=np.float32),
    "fancy indexing": lambda xp, x: x[np.array([1, 0]), ::-1][x > 1],
    "where": lambda xp, x: np.where(x > 2, x, -1),
    "joining": lambda xp, x: np.concatenate([x, xp.pad(x, ((1, 0), (0, 0)), "edge")]),
    "fft": lambda xp, x: np.fft.rfft(x),
    "linalg": lambda xp, x: np.linalg.eigh(x @ x.T)[0],
    "counting": lambda xp, x: xp.bincount(x.ravel().astype(int) % 4, minlength=5),
    "reduceat": lambda xp, x: xp.add.reduceat(x, [0, 2], axis=1),
    "windows": lambda xp, x: xp.lib.stride_tricks.sliding_window_view(x, 2, axis=1),
    "pickling": lambda xp, x: pickle.loads(pickle.dumps(x.T)),
    "xarray": lambda xp, x: (xr.DataArray(x).isel(dim_1=[2, 0]) * 2).sum("dim_0").data,
}


@pytest.mark.parametrize("case", REFUSED)
def test_cupy_refuses(cp, case):
    error, attempt = REFUSED[case]
    x = cp.asarray(HOST)
    with pytest.raises(error):
        attempt(cp, x)


@pytest.mark.parametrize("case", LIKE_NUMPY)
def test_cupy_agrees_with_numpy(cp, case):
    result = LIKE_NUMPY[case](cp, cp.asarray(HOST))
    np.testing.assert_allclose(result.get(), LIKE_NUMPY[case](np, HOST), atol=1e-12, strict=True)


def test_cupy_departs_from_numpy(cp):
    x = cp.asarray(HOST)
    assert isinstance(x.sum(), cp.ndarray)
    assert (x.T[::-1] + 1).flags.c_contiguous
    element = x[0, 0]
    x[0, 0] = np.nan
    assert np.isnan(element.get())
    assert np.isnan(cp.add.reduceat(x[0], [0, 1]).get()).all()


def test_the_stand_in_sees_hidden_transfers(cp, transfers):
    if not cp.__version__.endswith("stand.in"):
        pytest.skip("on hardware only the backend's own transfers are counted")
    x = cp.asarray(HOST)
    pickle.dumps(x[0])
    float(x[np.array([1])].sum())
    assert transfers == ([48, 8], [24], ["float"])


def test_the_table_has_cupys_signatures(cp, hardware):
    if cp.__version__ not in TABLE.read_text().partition("\n")[0]:
        pytest.skip("the table is from another CuPy: run python -m tests.gpu.record_cupy_api")
    ours = {line.split()[0]: line for line in TABLE.read_text().splitlines()}
    assert [line for line in table_of(cp) if ours.get(line.split()[0], line) != line] == []
