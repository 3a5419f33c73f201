"""Tell whole checkpoints from those that a kill cut short."""

import re
import shutil
from pathlib import Path

from vlgbert.hub.folders import follow_umask, read_json, write_json
from vlgbert.logs import log

_SEAL = "whole.json"


def checkpoints(folder: str | Path) -> list[Path]:
    """Oldest first."""
    found = [path for path in Path(folder).glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(found, key=lambda path: int(path.name.split("-")[1]))


def unseal(checkpoint: Path) -> None:
    (checkpoint / _SEAL).unlink(missing_ok=True)


def seal(checkpoint: Path) -> None:
    follow_umask(checkpoint)
    write_json(checkpoint / _SEAL, {path.name: path.stat().st_size for path in checkpoint.iterdir() if path.is_file()})


def is_whole(checkpoint: Path) -> bool:
    if not (checkpoint / _SEAL).is_file():
        return False
    sizes = read_json(checkpoint / _SEAL)
    return all((checkpoint / name).is_file() and (checkpoint / name).stat().st_size == sizes[name] for name in sizes)


def newest_whole(folder: str | Path) -> Path | None:
    for checkpoint in reversed(checkpoints(folder)):
        if is_whole(checkpoint):
            return checkpoint
        log.warning(f"Passing over {checkpoint}, which was not saved whole.")
    return None


def prune(folder: str | Path, limit: int | None, best: str | None) -> None:
    """Keep the newest `limit` whole checkpoints and the best one. Those cut short go."""
    whole = list(filter(is_whole, checkpoints(folder)))
    kept = {path.name for path in whole[-(limit or 0) :]} | {Path(best or "").name}
    for checkpoint in checkpoints(folder):
        if checkpoint.name not in kept:
            remove(checkpoint)


def remove(checkpoint: Path) -> None:
    unseal(checkpoint)
    shutil.rmtree(checkpoint)
