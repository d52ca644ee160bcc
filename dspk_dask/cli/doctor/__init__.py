"""`dspk-dask doctor`: is this machine, or this cluster, fit for work?"""

import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dspk_dask._errors import listed
from dspk_dask.cli.doctor import operations, probes
from dspk_dask.cli.workers import client_for, why_no_gpu

_HERE = "this process"
_TRANSFER_SECONDS = 60


class Finding(NamedTuple):
    verdict: str
    text: str

    def __str__(self) -> str:
        return f"{self.verdict:<7} {self.text}"


def examine(device: str, scheduler: str | None, path: Path | None) -> Iterator[Finding]:
    versions = probes.versions()
    yield Finding("", ", ".join(f"{name} {version}" for name, version in versions.items()))
    with client_for(device, scheduler) as client:
        yield Finding("", f"{_HERE}: {probes.hardware(device != 'cpu')}")
        workers = [_HERE] if client is None else sorted(client.nthreads())

        def on_each(function: Callable[..., Any], *arguments: Any, of: list[str] = workers) -> Any:
            """Starts at once; iterate for `(worker, result)`."""
            if client is None:
                return [(_HERE, function(*arguments)) for _ in of]
            futures = [_submit(client, worker, function, *arguments) for worker in of]
            return zip(of, (future.result() for future in futures), strict=True)

        if client is not None:
            for worker, text in on_each(probes.hardware, device != "cpu"):
                yield Finding("", f"{worker}: {text}")
            yield from (_same_versions(versions, *answer) for answer in on_each(probes.versions))
        if path is not None:
            views = dict(on_each(probes.fingerprint, path))
            yield from _same_file(path, views, probes.fingerprint(path))
        if device == "cpu":
            return
        faults = dict(on_each(why_no_gpu))
        with_gpu = [worker for worker in workers if not faults[worker]]
        for worker in sorted(set(workers) - set(with_gpu)):
            yield Finding(
                "FAILED" if device == "gpu" or with_gpu else "skipped",
                f"{worker}: {faults[worker]}".replace('device="cpu"', "--device cpu"),
            )
        if with_gpu:
            answers = on_each(operations.results, "gpu", of=with_gpu)
            yield from _same_results(operations.results("cpu"), answers)
        for sender, receiver in zip(with_gpu, with_gpu[1:] + with_gpu[:1], strict=True):
            if sender != receiver:
                yield _transfer(client, sender, receiver)


def _submit(client: Any, worker: str, function: Callable[..., Any], *arguments: Any) -> Any:
    key = f"dspk-doctor-{uuid.uuid4().hex}"
    return client.submit(function, *arguments, workers=[worker], key=key)


def _same_versions(ours: dict[str, str], worker: str, theirs: dict[str, str]) -> Finding:
    differ = [f"{n} {theirs.get(n)}" for n in probes.MUST_MATCH if theirs.get(n) != ours.get(n)]
    if differ:
        return Finding("FAILED", f"{worker} has other versions: {listed(differ)}")
    return Finding("ok", f"{worker} has the same versions")


def _same_file(path: Path, views: dict[str, Any], ours: Any) -> Iterator[Finding]:
    for worker, theirs in views.items():
        if isinstance(theirs, OSError):
            yield Finding("FAILED", f"{worker} cannot read {path}: {theirs.strerror}")
        elif theirs != ours:
            yield Finding("FAILED", f"{worker} does not see the same {path} as {_HERE}")
        else:
            yield Finding("ok", f"{worker} sees {path}")


def _same_results(expected: dict[str, Any], answers: Any) -> Iterator[Finding]:
    for worker, results in answers:
        faults = {
            name: operations.fault(result, expected[name]) for name, result in results.items()
        }
        for name, fault in faults.items():
            if fault:
                yield Finding("FAILED", f"{worker}: {name} {fault}")
        n_right = sum(not fault for fault in faults.values())
        verdict = "ok" if n_right == len(faults) else ""
        yield Finding(verdict, f"{worker}: {n_right} of {len(faults)} GPU operations match the CPU")


def _transfer(client: Any, sender: str, receiver: str) -> Finding:
    what = f"a GPU block from {sender} to {receiver}"
    arrived = _submit(
        client, receiver, probes.is_test_block, _submit(client, sender, probes.test_block)
    )
    try:
        is_whole = arrived.result(timeout=_TRANSFER_SECONDS)
    except Exception as error:
        return Finding("FAILED", f"{what}: {error!r:.200}. Dask needs rmm or numba-cuda for this")
    return Finding("ok", what) if is_whole else Finding("FAILED", f"{what} arrived changed")
