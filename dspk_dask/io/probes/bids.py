"""A BIDS `electrodes.tsv`, with the `channels.tsv` and `coordsystem.json` beside it."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from dspk_dask._errors import listed, warn_about_data
from dspk_dask.io.channels import group_numbers
from dspk_dask.io.files import parsing
from dspk_dask.io.headers import read_header, read_json
from dspk_dask.io.probes.sites import MICROMETRES, Sites, checked_sites

Row = dict[str, str]
Wire = tuple[str, str]
"""A channel's electrode, and that electrode's group, if the channel names one."""


def from_file(path: Path, names: np.ndarray) -> Sites:
    electrodes = _rows(path, ("name", "x", "y"))
    wired = _wired(path, electrodes, [str(name) for name in names])
    placed = {at: row for at, row in wired.items() if row["x"] and row["y"]}
    if not placed:
        raise ValueError("none of the recording's channels has a position in it")
    if lacking := [str(name) for at, name in enumerate(names) if at not in placed]:
        warn_about_data(
            f"{len(lacking)} channels have no position in {path}, and are left out: "
            f"{listed(lacking)}"
        )
    rows = list(placed.values())
    axes = "xyz" if all(row.get("z") for row in rows) else "xy"
    systems = [row.get("coordinate_system", "") for row in rows]
    scales = _scales(path, set(systems))
    positions = np.array([[_coordinate(row, axis) for axis in axes] for row in rows])
    positions *= np.array([scales[system] for system in systems])[:, None]
    # Grids with origins of their own overlap, so they are kept apart as shanks.
    shanks = group_numbers((row.get("group"), row.get("coordinate_system")) for row in rows)
    return checked_sites(list(placed), positions, shanks, len(names), "the wiring")


def _rows(path: Path, required: tuple[str, ...]) -> list[Row]:
    with parsing(path, "a BIDS table"):
        lines = csv.reader(read_header(path).splitlines(), delimiter="\t")
        table = [
            [" ".join(cell.split()) for cell in line] for line in lines if "".join(line).strip()
        ]
        columns = [cell.lower() for cell in table[0]] if table else []
        if missing := [name for name in required if columns.count(name) != 1]:
            raise ValueError(
                f"its first line must name the column {', '.join(missing)} once, between tabs"
            )
        if len(table) < 2:
            raise ValueError("it has no rows")
        for cells in table[1:]:
            if any(cells[len(columns) :]) or any(columns[len(cells) :]):
                raise ValueError(f"row {cells[0]!r:.40} has {len(cells)} of {len(columns)} columns")
    return [
        {
            name: "" if cell.lower() == "n/a" else cell
            for name, cell in zip(columns, cells, strict=False)
        }
        for cells in table[1:]
    ]


def _coordinate(row: Row, axis: str) -> float:
    try:
        return float(row[axis])
    except ValueError:
        raise ValueError(
            f"{axis} of {row['name']!r:.40} is {row[axis]!r:.40}, not a number with a decimal point"
        ) from None


def _beside(path: Path, ending: str) -> list[Path]:
    """The files of the same subject and session, and of no other space, task or run."""
    ours = _entities(path)
    return [
        other
        for other in sorted(path.parent.iterdir())
        if other.name.lower().endswith(ending) and not other.name.startswith(".")
        if all(ours.get(key, value) == value for key, value in _entities(other).items())
    ]


def _entities(path: Path) -> dict[str, str]:
    return dict(part.split("-", 1) for part in path.stem.split("_") if "-" in part)


def _wired(path: Path, electrodes: list[Row], names: list[str]) -> dict[int, Row]:
    by_name = defaultdict(list)
    for row in electrodes:
        by_name[row["name"]].append(row)
    wires = _wires(path, names)
    if wires is None and not set(names) & set(by_name):
        if len(electrodes) != len(names):
            raise ValueError(
                f"its {len(electrodes)} electrodes match the recording's {len(names)} channels "
                "neither by name nor by count, and no channels.tsv beside it names them"
            )
        return dict(enumerate(electrodes))
    wired: dict[int, Row] = {}
    for at, (name, group) in enumerate(wires or [(name, "") for name in names]):
        rows = [row for row in by_name[name] if not group or row.get("group", group) == group]
        if len(rows) > 1:
            raise ValueError(f"several electrodes are called {name!r}, and no group tells which")
        wired |= {at: rows[0]} if rows else {}
    return wired


def _wires(path: Path, names: list[str]) -> tuple[Wire, ...] | None:
    """Each channel's electrode, from the tables that list these channels."""
    choices = set()
    for table in _beside(path, "channels.tsv"):
        rows = _rows(table, ("name",))
        by_name = {row["name"]: row for row in rows}
        if set(names) <= set(by_name):
            rows = [by_name[name] for name in names]
        elif len(rows) != len(names) or not all(map(str.isdecimal, names)):
            continue
        choices.add(
            tuple(
                (row.get("signal_electrode") or row["name"], row.get("group", "")) for row in rows
            )
        )
    if len(choices) > 1:
        raise ValueError("the channels.tsv files beside it wire these channels in different ways")
    return next(iter(choices), None)


def _scales(path: Path, systems: set[str]) -> dict[str, float]:
    stated: dict[str | None, set[str]] = defaultdict(set)
    for file in _beside(path, "coordsystem.json"):
        with parsing(file, "a BIDS coordinate system"):
            content = read_json(file)
            keys = (f"{kind}CoordinateUnits" for kind in ("EMG", "iEEG", "EEG"))
            stated[_entities(file).get("space")] |= {content[key] for key in keys if key in content}
    units = {
        system: stated.get(system or _entities(path).get("space")) or stated.get(None) or set()
        for system in systems
    }
    if not all(units.values()):
        warn_about_data(
            f"no coordsystem.json gives the units of {path}, so they are taken to be millimetres"
        )
    for found in units.values():
        if len(found) > 1 or not found <= set(MICROMETRES):
            raise ValueError(
                f"its coordsystem.json gives the units {found}, not one of m, cm or mm"
            )
    return {system: MICROMETRES[next(iter(found), "mm")] for system, found in units.items()}
