"""Choosing one stream and one segment, for every format alike."""

import re
from pathlib import Path
from typing import get_args

from dspk_dask._errors import RecordingError
from dspk_dask.io.description import Stream, StreamKind


def choose(
    path: Path, streams: list[Stream], stream: str | None, segment: int | str | None
) -> Stream:
    name = _choose_name(path, streams, stream)
    segments = [each for each in streams if each.name == name]
    if segment is None:
        chosen = segments
    elif re.fullmatch(r"-?\d+", str(segment)):
        chosen = [each for each in segments if each.segment == int(segment)]
    else:
        # The end of a name goes first, so that "t1" does not also mean "t10".
        chosen = [each for each in segments if each.segment_name.endswith(str(segment))]
        chosen = chosen or [each for each in segments if str(segment) in each.segment_name]
    if len(chosen) != 1:
        problem = "several segments" if chosen else "no segment"
        problem += "" if segment is None else f" matching {segment!r}"
        choices = (f"{each.segment} ({each.segment_name})".removesuffix(" ()") for each in segments)
        raise RecordingError(
            f"{path} has {problem} in stream {name!r}. Pass segment= with one of "
            + ", ".join(choices)
        )
    return chosen[0]


def _choose_name(path: Path, streams: list[Stream], stream: str | None) -> str:
    kinds = {each.name: each.kind for each in streams}
    if stream is not None and stream in kinds:
        return stream
    part = "" if stream is None else str(stream).casefold()
    matching = [name for name in kinds if part in name.casefold()]
    for kind in get_args(StreamKind):
        if len(meant := [name for name in matching if kinds[name] == kind]) == 1:
            return meant[0]
        if meant:
            break
    problem = "several streams" if matching else "no stream"
    problem += "" if stream is None else f" matching {stream!r}"
    raise RecordingError(
        f"{path} has {problem}. Pass stream= with a unique part of one of {matching or list(kinds)}"
    )
