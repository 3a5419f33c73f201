"""Replace some of a folder's files by others, so that any reader finds all the old ones or all the new ones.

No portable call exchanges two folders, and the folder may be a mount or hold the user's own files. So each name
first becomes a link through `current`, which points at the old files. One rename points that at the new ones.
Then the links become plain files again.
"""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_SWAP = ".vlgbert-swap"


def files_in(folder: Path) -> list[str]:
    """Return the relative paths of the files and links in a folder and in its visible subfolders."""
    paths = [*folder.glob("*"), *folder.glob("[!.]*/*")]
    return sorted(path.relative_to(folder).as_posix() for path in paths if not path.is_dir())


def with_parent(path: Path) -> Path:
    """Return `path`, after making its folder."""
    path.parent.mkdir(exist_ok=True)
    return path


def swap(folder: Path, old_names: Collection[str], new: Path) -> None:
    """Put the files of `new`, a folder on the same file system, in place of those that `old_names` lists."""
    work = folder / _SWAP
    names = sorted({*old_names, *files_in(new)})
    (work / "old").mkdir(parents=True)
    new.rename(work / "new")
    try:
        for name in names:
            if (folder / name).exists():
                os.link((folder / name).resolve(), with_parent(work / "old" / name))
        os.symlink("old", work / "current")
    except OSError:  # The file system has no links. `complete_swap` then moves the files one by one.
        (work / "old-names").write_text("\n".join(names), encoding="utf-8")
        (work / "new").rename(work / "current")
    else:
        for name in names:
            _point(with_parent(folder / name), _link_target(name), work)
        _point(work / "current", "new", work)


def _link_target(name: str) -> str:
    return "../" * name.count("/") + f"{_SWAP}/current/{name}"


def _remove(folder: Path, name: str) -> None:
    """Delete a file, and its subfolder if that is then empty."""
    (folder / name).unlink(missing_ok=True)
    if "/" in name:
        with suppress(OSError):
            (folder / name).parent.rmdir()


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
        for name in files_in(folder):
            if (path := folder / name).is_symlink() and path.readlink() == Path(_link_target(name)):
                if path.exists():
                    os.replace(current / name, path)
                else:
                    _remove(folder, name)
    elif current.exists():
        if (work / "old-names").exists():  # All the old files go first, so that the two results never mix.
            for name in [manifest, *(work / "old-names").read_text(encoding="utf-8").splitlines()]:
                _remove(folder, name)
            (work / "old-names").unlink()
        for name in sorted(files_in(current), key=lambda name: name == manifest):
            os.replace(current / name, with_parent(folder / name))
    if work.exists():
        shutil.rmtree(work)
