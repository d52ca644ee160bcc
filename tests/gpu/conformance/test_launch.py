"""The launcher refuses the arguments that CuPy would pass on as the wrong bytes."""

import numpy as np
import pytest

from tests.gpu.programs import KERNELS

FILL = """
template <typename T, bool NEGATE>
__global__ void fill(View<T, 1> out, int16 value) { out(threadIdx.x) = NEGATE ? -value : value; }
"""


@pytest.fixture
def fill(cp):
    from dspk_dask._backends.cuda.catalogue import spelled
    from dspk_dask._backends.cuda.launch import Kernel

    types = (KERNELS / "types.cuh").read_text().replace("#pragma once", "")
    return Kernel(types + FILL, "fill", spelled([np.float32, True])).launch


def test_views_and_python_numbers_arrive_as_declared(cp, fill):
    out = cp.zeros(6, np.float32)
    fill((1,), (3,), out[::-2], 7)
    fill((0,), (6,), out, 1)
    assert out.tolist() == [0, -7, 0, -7, 0, -7]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda x: (x,), r"takes \(out, value\), not 1"),
        (lambda x: (x.get(), 1), "out must be a CuPy array"),
        (lambda x: (x.astype(float), 1), "must be 1-dimensional float32, not 1-.* float64"),
        (lambda x: (x[None], 1), "not 2-dimensional"),
        (lambda x: (x, 2**15), "value must fit int16"),
        (lambda x: (x, 1.5), "value must fit int16"),
        (lambda x: (x, x[0]), "value must be a host scalar"),
    ],
)
def test_a_wrong_argument_is_named(cp, fill, arguments, message):
    with pytest.raises(TypeError, match=message):
        fill((1,), (4,), *arguments(cp.zeros(4, np.float32)))


def test_a_grid_beyond_cudas_limit_is_refused(cp, fill):
    with pytest.raises(ValueError, match="exceeds CUDA's limit"):
        fill((1, 65_536), (4,), cp.zeros(4, np.float32), 1)


def test_only_what_the_gates_compile_can_be_launched(cp):
    from dspk_dask._backends.cuda.launch import kernels_of

    with pytest.raises(LookupError, match="split_integers<int64> is not in the sums catalogue"):
        kernels_of("sums")("split_integers", np.int64)
