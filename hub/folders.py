"""Result folders. A folder is finished once it holds its manifest, which is written last and in one step."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vlgbert.errors import VLGBertError

MANIFEST = "vlgbert.json"
FORMAT_VERSION = 1


def digest(content: object) -> str:
    """A fingerprint of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        yield Path(scratch) / path.name
        (Path(scratch) / path.name).replace(path)


def write_json(path: str | Path, content: object) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: str | Path) -> Any:
    return json.loads(Path(path).read_text(encoding="utf-8"))


def is_finished(folder: str | Path) -> bool:
    return (Path(folder) / MANIFEST).is_file()


def finish(folder: str | Path, kind: str, **content: object) -> None:
    files = sorted({MANIFEST, *(path.name for path in Path(folder).glob("[!.]*"))})
    write_json(Path(folder) / MANIFEST, {"kind": kind, "format_version": FORMAT_VERSION, **content, "files": files})


def read_manifest(folder: str | Path, kind: str | None = None) -> dict[str, Any]:
    if not is_finished(folder):
        raise VLGBertError(f"{folder} is not a finished {kind or 'result'}: it has no {MANIFEST}.")
    manifest = read_json(Path(folder) / MANIFEST)
    if kind and manifest["kind"] != kind:
        raise VLGBertError(f"{folder} holds a {manifest['kind']}, not a {kind}.")
    if manifest["format_version"] > FORMAT_VERSION:
        raise VLGBertError(f"{folder} has format {manifest['format_version']}; upgrade vlgbert to read it.")
    return manifest


def check_not_input(output: str | Path, inputs: Iterable[str | Path | None]) -> None:
    """Under any name or link."""
    for given in inputs:
        if given and os.path.exists(given) and os.path.exists(output) and os.path.samefile(given, output):
            raise VLGBertError(f"Writing to {output} would replace its own source, {given}. Choose another name.")


@contextmanager
def claimed(
    folder: str | Path,
    overwrite: bool,
    unfinished_marker: str | None = None,
    inputs: Iterable[str | Path | None] = (),
    share: int = 0,
) -> Iterator[None]:
    """Check an output folder, and keep other runs out of it, or out of this `share` of it.

    The lock is the operating system's, so it ends with its process.
    """
    folder = Path(folder)
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise VLGBertError(f"{folder} is a file, or lies inside one; --output_dir needs a folder.")
    check_not_input(folder, inputs)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / f".lock-{share}")
    try:
        lock.acquire(timeout=0)
    except Timeout as error:
        raise VLGBertError(
            f"Another run is writing to {folder}. Wait for it, or choose another --output_dir."
        ) from error
    try:
        _check_output(folder, overwrite, unfinished_marker)
        yield
    finally:
        with suppress(OSError):  # Windows keeps a file that is open, and a folder with files in it stays.
            os.unlink(lock.lock_file)
            if is_new:
                folder.rmdir()
        lock.release()


def _check_output(folder: Path, overwrite: bool, unfinished_marker: str | None) -> None:
    """Refuse a folder that holds a finished result unasked, and one that holds anyone else's files always."""
    if is_finished(folder):
        if not overwrite:
            raise VLGBertError(f"{folder} holds a finished result. Choose another --output_dir, or pass --overwrite.")
    elif not (unfinished_marker and (folder / unfinished_marker).exists()) and any(folder.glob("[!.]*")):
        raise VLGBertError(f"{folder} holds files that this command did not write. Choose an empty --output_dir.")


def follow_umask(folder: Path) -> None:
    """safetensors writes for its owner alone. The umask cannot be read without setting it, so a new file tells it."""
    (probe := folder / ".mode").touch()
    for path in filter(Path.is_file, folder.iterdir()):
        shutil.copymode(probe, path)
    probe.unlink()


@contextmanager
def staged(folder: str | Path) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder`, the manifest last, if the block succeeds."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
        yield Path(scratch)
        follow_umask(Path(scratch))
        replaced = read_json(folder / MANIFEST).get("files", ()) if is_finished(folder) else ()
        for name in (MANIFEST, *replaced):  # An old file left among the new ones would pass for theirs.
            (folder / Path(name).name).unlink(missing_ok=True)
        for path in sorted(Path(scratch).iterdir(), key=lambda path: path.name == MANIFEST):
            shutil.move(path, folder / path.name)
