"""Choosing one stream and one segment, for every format alike."""

from pathlib import Path

from dspk_dask._errors import RecordingError
from dspk_dask.io.description import Stream


def choose(
    path: Path, streams: list[Stream], stream: str | None, segment: int | str | None
) -> Stream:
    names = list(dict.fromkeys(each.name for each in streams))
    meant = _default_names(streams) if stream is None else _matching(str(stream), names)
    if len(meant) != 1:
        problem = "no stream" if not meant else "several streams"
        problem += "" if stream is None else f" matching {stream!r}"
        raise RecordingError(
            f"{path} has {problem}. Pass stream= with one of {meant or names}, or a unique part of it"
        )

    segments = [each for each in streams if each.name == meant[0]]
    if segment is None:
        chosen = segments
    else:
        chosen = [each for each in segments if str(segment) == str(each.segment)]
        if not str(segment).lstrip("-").isdigit():
            labels = _matching(str(segment), [each.segment_name for each in segments])
            chosen = [each for each in segments if each.segment_name in labels]
    if len(chosen) != 1:
        problem = "several segments" if chosen else "no segment"
        problem += "" if segment is None else f" matching {segment!r}"
        choices = ", ".join(
            f"{each.segment} ({each.segment_name})".removesuffix(" ()") for each in segments
        )
        raise RecordingError(
            f"{path} has {problem} in stream {meant[0]!r}. Pass segment= with one of {choices}"
        )
    return chosen[0]


def _default_names(streams: list[Stream]) -> list[str]:
    for kind in ("neural", "lf", "auxiliary"):
        if names := [each.name for each in streams if each.kind == kind]:
            return list(dict.fromkeys(names))
    return []


def _matching(part: str, names: list[str]) -> list[str]:
    if part in names:
        return [part]
    found = [name for name in names if part.casefold() in name.casefold()]
    # "ap" means "imec0.ap", and not also its companion "imec0.ap-sync".
    return [name for name in found if not any(name.startswith(f"{other}-") for other in found)]
