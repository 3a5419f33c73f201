"""Replace some of a folder's files by others, so that any reader finds all the old ones or all the new ones.

No portable call exchanges two folders, and the folder may be a mount or hold the user's own files. So each name
first becomes a link through `current`, which points at the old files. One rename points that at the new ones.
Then the links become plain files again.
"""

import os
import shutil
from collections.abc import Collection
from pathlib import Path

_SWAP = ".vlgbert-swap"


def swap(folder: Path, old_names: Collection[str], new: Path) -> None:
    """Put the files of `new`, a folder on the same file system, in place of those that `old_names` lists."""
    work = folder / _SWAP
    names = sorted({*old_names, *os.listdir(new)})
    (work / "old").mkdir(parents=True)
    new.rename(work / "new")
    try:
        for name in names:
            if (folder / name).exists():
                os.link((folder / name).resolve(), work / "old" / name)
        os.symlink("old", work / "current")
    except OSError:  # The file system has no links. `complete_swap` then moves the files one by one.
        (work / "old-names").write_text("\n".join(names), encoding="utf-8")
        (work / "new").rename(work / "current")
    else:
        for name in names:
            _point(folder / name, f"{_SWAP}/current/{name}", work)
        _point(work / "current", "new", work)


def _point(path: Path, target: str, work: Path) -> None:
    """Atomically replace `path` with a symbolic link to `target`."""
    os.symlink(target, work / "link")
    os.replace(work / "link", path)


def has_unfinished_swap(folder: Path) -> bool:
    """Return whether a swap is under way in the folder, or was interrupted."""
    return (folder / _SWAP).exists()


def complete_swap(folder: Path, manifest: str) -> None:
    """Replace a swap's links with the files that they point to. This also completes an interrupted swap."""
    work = folder / _SWAP
    current = work / "current"
    if current.is_symlink():
        for path in list(folder.iterdir()):
            if path.is_symlink() and path.readlink() == Path(_SWAP, "current", path.name):
                if path.exists():
                    os.replace(current / path.name, path)
                else:
                    path.unlink()
    elif current.exists():
        if (work / "old-names").exists():  # All the old files go first, so that the two results never mix.
            for name in [manifest, *(work / "old-names").read_text(encoding="utf-8").splitlines()]:
                (folder / name).unlink(missing_ok=True)
            (work / "old-names").unlink()
        for path in sorted(current.iterdir(), key=lambda path: path.name == manifest):
            os.replace(path, folder / path.name)
    if work.exists():
        shutil.rmtree(work)
