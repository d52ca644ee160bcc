"""Several files, one after another in time."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from dspk_dask._errors import RecordingError
from dspk_dask.io.description import Description, Layout, Samples


@dataclass(frozen=True)
class JoinedSamples:
    parts: tuple[Samples, ...]
    edges: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return self.parts[0].shape[0], self.edges[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.parts[0].dtype

    @property
    def layout(self) -> Layout:
        return self.parts[0].layout

    def read_into(self, out: np.ndarray, start: int) -> None:
        while out.shape[1]:
            at = bisect_right(self.edges, start) - 1
            count = min(self.edges[at + 1] - start, out.shape[1])
            self.parts[at].read_into(out[:, :count], start - self.edges[at])
            out, start = out[:, count:], start + count


def join(paths: Sequence[Path], descriptions: Sequence[Description]) -> Description:
    first, *others = descriptions
    if not others:
        return first
    expected = _traits(first)
    for path, other in zip(paths[1:], others, strict=True):
        found = _traits(other)
        for trait in {**expected, **found}:
            ours, theirs = expected.get(trait), found.get(trait)
            if repr(ours) != repr(theirs):
                values = "" if list in map(type, (ours, theirs)) else f" ({theirs} and {ours})"
                raise RecordingError(
                    f"{path} cannot be joined to {paths[0]}: they differ in {trait}{values}. "
                    "Open them separately"
                )
    parts = tuple(description.samples for description in descriptions)
    edges = tuple(accumulate((part.shape[1] for part in parts), initial=0))
    return replace(first, samples=JoinedSamples(parts, edges), clock=None, other_coords={})


def _traits(description: Description) -> dict[str, object]:
    return {
        "channel count": len(description.rows),
        "sample rate": description.sample_rate,
        "dtype": description.samples.dtype.name,
        "units": description.attrs.get("units"),
        "scale": description.attrs.get("scale"),
        "layout": description.samples.layout,
        "stored columns": description.samples.shape[0],
        "column order": description.rows.tolist(),
        **{
            f"the label {name!r}": np.asarray(values).tolist()
            for name, values in description.labels.items()
        },
    }
