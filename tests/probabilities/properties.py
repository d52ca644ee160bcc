"""Softmax against plain Python loops. The CPU's and the GPU's tests both run these."""

import math

import numpy as np
from hypothesis import strategies as st

import dspk_dask as dk

RESULT_TYPES = {"float32": "f4", "float64": "f8", "float16": "f4", "int16": "f4", "int64": "f8"}


def _logsumexp(scores):
    peak = max(scores, default=-math.inf)
    if peak == -math.inf:
        return peak
    return peak + math.log(math.fsum(math.exp(score - peak) for score in scores))


def _softmax(scores):
    terms = [0 if score == -math.inf else math.exp(score - max(scores)) for score in scores]
    return [term and term / math.fsum(terms) for term in terms]


def _causal(*indices):
    distance = indices[0] - 2 * indices[-1] + 40
    return np.where(distance >= 0, distance * -0.125, -np.inf)


def _scored(scene):
    """The arguments, and the exact scores."""
    dtype = scene.draw(st.sampled_from(list(RESULT_TYPES)))
    values = (scene.random.integers(-60, 60, scene.shape) / 4).astype(dtype)
    if values.dtype.kind == "f":
        values[
            scene.random.random(scene.shape) < scene.draw(st.sampled_from([0, 0.3, 1]))
        ] = -np.inf
    scale = scene.draw(st.sampled_from([1.0, 0.375, -2.0, 0.0]))
    options, is_kept = {"scale": scale, "axis": scene.axis}, values != -np.inf
    scores = np.where(is_kept, values, 0).astype(np.float64) * scale

    def broadcasting_shape():
        return [size if scene.draw(st.booleans()) else 1 for size in scene.shape]

    kind = scene.draw(st.sampled_from(["none", "array", "function"]))
    if kind == "array":
        bias = scene.random.integers(-8, 8, broadcasting_shape()) / 2
        options["bias"], scores = scene.operand(bias), scores + bias
    elif kind == "function":
        options["bias"], scores = _causal, scores + _causal(*np.indices(scene.shape))
    if scene.draw(st.booleans()):
        where = scene.random.random(broadcasting_shape()) < 0.6
        options["where"], is_kept = scene.operand(where), is_kept & where
    return scene.put(values), options, np.where(is_kept, scores, -np.inf), RESULT_TYPES[dtype]


def _require_close(scene, result, expected):
    tolerance = 1e-6 if expected.dtype == np.float32 else 1e-13
    np.testing.assert_allclose(
        scene.get(result), expected, rtol=tolerance, atol=tolerance, strict=True
    )


def logsumexp(scene):
    x, options, scores, dtype = _scored(scene)
    expected = scene.for_each_slice(lambda _, row: _logsumexp(row), 1, dtype, scores)
    _require_close(scene, dk.logsumexp(x, **options), expected.squeeze(scene.axis))


def softmax(scene):
    x, options, scores, dtype = _scored(scene)
    if scene.draw(st.booleans()):
        known = scene.for_each_slice(lambda _, row: _logsumexp(row), 1, np.float64, scores)
        options["logsumexp"] = scene.operand(known.squeeze(scene.axis))
    expected = scene.for_each_slice(lambda _, row: _softmax(row), scene.length, dtype, scores)
    result, limits = scene.get(dk.softmax(x, **options)), np.finfo(dtype)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    # Rounding an exponent e to the result's type changes exp(e) by |e| roundings.
    exponents = np.abs(np.log(np.maximum(expected, limits.tiny)))
    if "logsumexp" in options:
        exponents = exponents + np.abs(np.nan_to_num(known, neginf=0))
    bound = (8 + exponents) * limits.eps * expected + 2 * limits.tiny
    np.testing.assert_array_less(np.abs(result - expected), bound)


def softmax_gradient(scene):
    dtype = scene.draw(st.sampled_from(["float32", "float64"]))
    p = (scene.random.random(scene.shape) / max(scene.length, 1)).astype(dtype)
    g = scene.random.standard_normal(scene.shape).astype(dtype)
    delta = scene.draw(st.sampled_from([None, np.asarray(scene.random.random(scene.others))]))

    def of_slice(index, ps, gs):
        pairs = list(zip(ps.tolist(), gs.tolist(), strict=True))
        offset = math.fsum(a * b for a, b in pairs) if delta is None else delta[index]
        return [a * (b - offset) for a, b in pairs]

    result = dk.softmax_gradient(
        scene.put(p),
        scene.put(g, lazy=scene.draw(st.booleans())),
        delta=None if delta is None else scene.operand(delta),
        axis=scene.axis,
    )
    _require_close(scene, result, scene.for_each_slice(of_slice, scene.length, dtype, p, g))


ALL = [logsumexp, softmax, softmax_gradient]
