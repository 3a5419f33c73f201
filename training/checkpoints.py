"""Tell complete checkpoints from those whose saving was interrupted.

A complete checkpoint is sealed: it holds a file, written last, that lists the sizes of all its other files.
"""

import re
import shutil
from pathlib import Path

from vlgbert.hub.folders import follow_umask, read_json, write_json
from vlgbert.logs import log

_SEAL = "whole.json"


def checkpoints(folder: str | Path) -> list[Path]:
    """Return the checkpoints in a folder, oldest first."""
    paths = [path for path in Path(folder).glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(paths, key=lambda path: int(path.name.split("-")[1]))


def unseal(checkpoint: Path) -> None:
    """Mark a checkpoint as incomplete, before its files change."""
    (checkpoint / _SEAL).unlink(missing_ok=True)


def seal(checkpoint: Path) -> None:
    """Mark a checkpoint as complete."""
    follow_umask(checkpoint)
    write_json(checkpoint / _SEAL, {path.name: path.stat().st_size for path in checkpoint.iterdir() if path.is_file()})


def is_complete(checkpoint: Path) -> bool:
    """Return whether a checkpoint is sealed, and its files still have the recorded sizes."""
    if not (checkpoint / _SEAL).is_file():
        return False
    sizes = read_json(checkpoint / _SEAL)
    return all((checkpoint / name).is_file() and (checkpoint / name).stat().st_size == sizes[name] for name in sizes)


def newest_complete(folder: str | Path) -> Path | None:
    """Return the newest complete checkpoint, or None if there is none."""
    for checkpoint in reversed(checkpoints(folder)):
        if is_complete(checkpoint):
            return checkpoint
        log.warning(f"Skipping {checkpoint}, which was not saved completely.")
    return None


def prune(folder: str | Path, limit: int | None, best: str | None) -> None:
    """Delete all checkpoints except the newest `limit` complete ones and the best one."""
    complete = list(filter(is_complete, checkpoints(folder)))
    kept = {path.name for path in complete[-(limit or 0) :]} | {Path(best or "").name}
    for checkpoint in checkpoints(folder):
        if checkpoint.name not in kept:
            remove(checkpoint)


def remove(checkpoint: Path) -> None:
    unseal(checkpoint)
    shutil.rmtree(checkpoint)
