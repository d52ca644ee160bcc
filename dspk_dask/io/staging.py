"""All-or-nothing replacement of a file or folder, together with its companions.

Each save fills a hidden folder of its own beside the target, and holds that folder's lock while
it lives. A folder whose lock is free was abandoned, and anybody may clear it away.

To commit, a save moves the old entries into `old/` and its own out of `new/`. The target leaves
first and arrives last, so whenever it exists, its companions are the right ones. Until it has
arrived, the moves can be undone. Only one save at a time has an `old/`.
"""

import errno
import os
import random
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import locket

from dspk_dask._errors import RecordingError

_PATIENCE_SECONDS = 30
_STAGE_NAME = re.compile(r"\.(?P<target>.+)\.[0-9a-f]{12}\.saving")


@contextmanager
def staged(target: Path, companions: list[Path], overwrite: bool) -> Iterator[Path]:
    """Where to write `target`, with its companions beside it. They move into place on success."""
    _clear_abandoned(target)
    _require_vacant([target, *companions], overwrite)
    with _own_stage(target) as stage:
        yield stage.new / target.name
        if target.exists():
            stage.flush()
        stage.claim_turn()
        _require_vacant([target, *companions], overwrite)
        stage.commit(companions)


def restore_interrupted(target: Path) -> None:
    """Put back a result whose save was killed between two renames."""
    with suppress(OSError):
        if any(stage.old.exists() for stage in _stages(target)):
            _clear_abandoned(target)


def require_finished(path: Path) -> None:
    if any(_STAGE_NAME.fullmatch(part) for part in path.absolute().parts):
        raise RecordingError(f"{path} belongs to an unfinished save, so samples are missing")


def _require_vacant(paths: list[Path], overwrite: bool) -> None:
    for path in paths:
        if not overwrite and os.path.lexists(path):
            raise FileExistsError(f"{path} exists. Choose another path, or pass overwrite=True")


@dataclass(frozen=True)
class _Stage:
    target: Path
    folder: Path

    @property
    def new(self) -> Path:
        return self.folder / "new"

    @property
    def old(self) -> Path:
        return self.folder / "old"

    @property
    def lock(self) -> Path:
        return self.folder / "lock"

    def flush(self) -> None:
        """Reach the disk before the old result is given up, in case the power fails."""
        for path in self.new.rglob("*"):
            if path.is_file():
                with path.open("r+b") as handle:
                    os.fsync(handle.fileno())

    def claim_turn(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            self.old.mkdir()
            rivals = [each for each in _stages(self.target) if each != self and each.old.exists()]
            if not rivals:
                return
            self.old.rmdir()
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"another save is stuck replacing {self.target}. Stop it, or if none is "
                    f"running, remove {rivals[0].folder}"
                )
            _clear_abandoned(self.target)
            time.sleep(random.SystemRandom().uniform(0, 0.05))

    def commit(self, companions: list[Path]) -> None:
        for path in [self.target, *companions]:
            if os.path.lexists(path):
                path.rename(self.old / path.name)
        for path in companions:
            # This marks the companion as ours, so that an undo removes it.
            (self.folder / f"placed-{path.name}").touch()
            (self.new / path.name).rename(path)
        (self.new / self.target.name).rename(self.target)

    def clear(self) -> None:
        """Undo an unfinished commit, and remove the folder. Any step may be the last to run."""
        if self.old.exists():
            if (self.new / self.target.name).exists():
                self._undo()
            self.old.rename(self.folder / "replaced")
        # Tasks that are still running can add nothing to a folder that has moved.
        with suppress(OSError):
            self.new.rename(self.folder / "discarded")
        shutil.rmtree(self.folder, ignore_errors=True)

    def _undo(self) -> None:
        for mark in self.folder.glob("placed-*"):
            self.target.with_name(mark.name.removeprefix("placed-")).unlink(missing_ok=True)
            mark.unlink()
        for path in sorted(self.old.iterdir(), key=lambda path: path.name == self.target.name):
            path.rename(self.target.with_name(path.name))


def _stages(target: Path) -> list[_Stage]:
    names = (_STAGE_NAME.fullmatch(path.name) for path in target.parent.iterdir())
    ours = (name[0] for name in names if name and name["target"] == target.name)
    return [_Stage(target, target.with_name(name)) for name in ours]


@contextmanager
def _own_stage(target: Path) -> Iterator[_Stage]:
    with ExitStack() as held:
        while True:
            stage = _Stage(
                target, target.with_name(f".{target.name}.{uuid.uuid4().hex[:12]}.saving")
            )
            stage.folder.mkdir()
            held.callback(_remove_remains, stage)
            try:
                held.enter_context(locket.lock_file(stage.lock))
                stage.new.mkdir()
            except FileNotFoundError:
                continue  # Before it was locked, another save took the folder for abandoned.
            except OSError as error:
                if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                    raise
                stage.new.mkdir()  # A file system without locks: nobody can clear this stage.
            break
        held.callback(stage.clear)
        yield stage


def _clear_abandoned(target: Path) -> None:
    for stage in _stages(target):
        with suppress(locket.LockError, OSError):
            with locket.lock_file(stage.lock, timeout=0):
                stage.clear()
            _remove_remains(stage)


def _remove_remains(stage: _Stage) -> None:
    """Windows and NFS keep a lock file until it is closed."""
    if not stage.old.exists():
        shutil.rmtree(stage.folder, ignore_errors=True)
