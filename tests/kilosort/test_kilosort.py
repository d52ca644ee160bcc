import dask
import dask.array as da
import numpy as np
import pytest

import dspk_dask as dk
from tests.signals import RATE, assert_near, correlated, kilosort_case, line_probe, recording
from tests.support import Tracked, nothing_computes


def batch_by_fft(x, j, size, nt, cutoff=300):
    """One batch's interior, by the recipe's FFT form."""
    batch = x[:, np.arange(j * size - nt, (j + 1) * size + nt).clip(0, x.shape[1] - 1)] * 1.0
    batch -= batch.mean(axis=1, keepdims=True)
    batch -= np.sort(batch, axis=0)[(len(x) - 1) // 2]
    warped = np.tan(np.pi * np.fft.rfftfreq(batch.shape[1])) ** 6
    response = warped / (warped + np.tan(np.pi * cutoff / RATE) ** 6)
    return np.fft.irfft(np.fft.rfft(batch) * response, batch.shape[1])[:, nt:-nt]


@pytest.mark.parametrize("name", "ab")
@pytest.mark.parametrize("chunks", ["auto", 777])
def test_agrees_with_kilosort(public_data, name, chunks):
    rec, settings, params, folder = kilosort_case(public_data, name, chunks=chunks)
    sampled = {"nskip": params["nskip"], **settings}
    assert_near(dk.kilosort.second_moment(rec, **sampled), np.load(folder / "CC.npy"))
    matrix = dk.kilosort.whitening_matrix(rec, whitening_range=params["whitening_range"], **sampled)
    assert matrix.dtype == np.float32
    assert_near(matrix, np.load(folder / "whitening_mat.npy"))

    size, nt, saved = settings["batch_size"], settings["nt"], np.load(folder / "batches.npz")
    for kind in saved:
        whitening = matrix if kind.startswith("whitened") else None
        start = params["saved_batches"][kind.split("_")[1]] * size
        ours = dk.kilosort.preprocess(rec, whitening=whitening, **settings)[:, start : start + size]
        assert_near(ours, saved[kind][:, nt : nt + ours.shape[1]])


@pytest.mark.parametrize("name", "ab")
def test_templates_agree_with_kilosort(public_data, name):
    rec, settings, params, folder = kilosort_case(public_data, name)
    whitening, saved = np.load(folder / "whitening_mat.npy"), np.load(folder / "templates.npz")
    ours = dk.kilosort.templates(rec, whitening=whitening, nskip=1, **settings)
    assert ours.n_clips == params["n_clips"]
    clips = saved["clips"] / np.linalg.norm(saved["clips"], axis=1, keepdims=True)
    # Kilosort's own subspace is at a cosine of 0.9997 from the exact one of its clips.
    for subspace, cosine in ((np.linalg.svd(clips)[2][:6], 1 - 1e-5), (saved["wPCA"], 0.9996)):
        assert np.linalg.svd(ours.wPCA.values @ subspace.T)[1].min() > cosine

    def inertia(centres):
        return ((clips[:, None] - centres) ** 2).sum(axis=2).min(axis=1).sum()

    assert inertia(ours.wTEMP.values) <= 1.02 * inertia(saved["wTEMP"])


@pytest.mark.parametrize(("n", "kept"), [(1500, 1500), (1530, 1500), (1561, 1561)])
@pytest.mark.parametrize("size", [500, 75])
def test_batches_match_the_fft_form(n, kept, size):
    x = correlated(6, n, np.uint16)
    batches = [batch_by_fft(x[:, :kept], j, size, 61) for j in range(-(-kept // size))]
    rec = recording(x, 333)
    with nothing_computes():
        result, moment = (
            f(rec, batch_size=size) for f in (dk.kilosort.preprocess, dk.kilosort.second_moment)
        )
    assert result.time[-1] == (kept - 1) / RATE
    assert_near(result, np.hstack(batches)[:, :kept])
    assert_near(moment, batches[0] @ batches[0].T / size)
    np.testing.assert_array_equal(dk.kilosort.preprocess(x, batch_size=size, fs=RATE), result)


def test_sign_and_reference_settings():
    x = correlated(5, 1000)
    plain = dk.kilosort.preprocess(x, batch_size=500, fs=RATE, do_CAR=False)
    assert_near(dk.kilosort.preprocess(x[:1], batch_size=500, fs=RATE, do_CAR=False), plain[:1])
    flipped = dk.kilosort.preprocess(
        recording(-x, gain=[2.0] * 5), batch_size=500, invert_sign=True
    )
    assert_near(flipped, dk.kilosort.preprocess(x, batch_size=500, fs=RATE))
    assert (flipped.gain == -2).all()


def test_only_the_sampled_batches_are_read():
    tracked = Tracked(correlated(4, 50_000), (4, 500))
    dk.kilosort.second_moment(tracked.array, batch_size=500, fs=RATE).compute(scheduler="sync")
    assert (tracked.reads, tracked.peak <= 3) == (2 + 3 * 3, True)


def test_artefacts_zero_their_batch(cluster):
    x, settings = correlated(4, 3000), {"batch_size": 1000, "artifact_threshold": 1000, "fs": RATE}
    x[0, 1500] = 1e4
    zeroed = ~dk.kilosort.preprocess(x, **settings).reshape(4, 3, -1).any(axis=(0, 2))
    assert zeroed.tolist() == [False, True, False]
    with pytest.warns(dk.DataWarning, match="1 of 2 sampled batches"):
        halved = dk.kilosort.second_moment(x, nskip=1, **settings)
    assert_near(2 * halved, dk.kilosort.second_moment(x, nskip=2, **settings))
    with (
        dask.config.set(scheduler=cluster),
        pytest.warns(dk.DataWarning, match="1 of 2 sampled batches"),
    ):
        dk.kilosort.whitening_matrix(da.from_array(x), nskip=1, positions=line_probe(4), **settings)
    x[0, 500] = 1e4
    with pytest.raises(ValueError, match="all 2 sampled batches reach artifact_threshold"):
        dk.kilosort.second_moment(x, nskip=1, **settings)


def test_mistakes_are_named():
    rec = recording(correlated(4, 3000))
    with pytest.raises(ValueError, match="one batch of batch_size=60000"):
        dk.kilosort.second_moment(rec)
    with pytest.raises(TypeError, match="unknown setting 'do_car'"):
        dk.kilosort.preprocess(rec, do_car=False)
    with pytest.raises(ValueError, match="nt must be odd"):
        dk.kilosort.preprocess(rec, nt=60)
    with pytest.raises(ValueError, match="needs the channels' positions"):
        dk.kilosort.whitening_matrix(rec.drop_vars(["x", "y"]), whitening_range=3, batch_size=500)
    with pytest.raises(ValueError, match="only 0 isolated spikes"):
        dk.kilosort.templates(rec, whitening=np.eye(4) * 1e-3, batch_size=500)
