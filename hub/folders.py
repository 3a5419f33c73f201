"""Result folders. A folder is finished once it holds its manifest, which is written last and in one step."""

import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vlgbert.errors import VLGBertError
from vlgbert.hub.scratch import remove_abandoned, scratch_folder
from vlgbert.hub.swapping import complete_swap, swap

MANIFEST = "vlgbert.json"
CARD = "README.md"
_KINDS_WITHOUT_CARD = ("corpus", "probing study")
_EARLIER_HIDDEN_FILES = (".out_of_fold.safetensors",)  # Manifests of version 0.1.0 do not list it.

FORMAT_VERSION = 2


def digest(content: object) -> str:
    """A fingerprint of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block succeeds."""
    path = Path(path)
    with scratch_folder(path.parent) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(path)


def write_json(path: str | Path, content: object) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: str | Path) -> Any:
    return json.loads(Path(path).read_text(encoding="utf-8"))


def is_finished(folder: str | Path) -> bool:
    return (Path(folder) / MANIFEST).is_file()


def finish(folder: str | Path, kind: str, **content: object) -> None:
    """Write the manifest. Its `files` get published, and its `hidden_files` do not."""
    hidden = (path.name for path in Path(folder).glob(".*") if not path.name.startswith((".lock-", ".partial-")))
    listed = {
        "files": sorted({MANIFEST, *(path.name for path in Path(folder).glob("[!.]*"))}),
        "hidden_files": sorted(hidden),
    }
    write_json(Path(folder) / MANIFEST, {"kind": kind, "format_version": FORMAT_VERSION, **content, **listed})


def result_files(folder: Path) -> set[str]:
    """The names of the finished result's files. Any other file in the folder is the user's own."""
    if not is_finished(folder):
        return set()
    manifest = read_json(folder / MANIFEST)
    card = [CARD] * (manifest.get("kind") not in _KINDS_WITHOUT_CARD)
    names = [MANIFEST, *card, *manifest.get("files", ()), *manifest.get("hidden_files", ()), *_EARLIER_HIDDEN_FILES]
    return {Path(name).name for name in names if (folder / Path(name).name).is_file()}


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
        if share == 0:  # No other share replaces a result, so no swap can be under way.
            _clear_up(folder)
        _check_output(folder, overwrite, unfinished_marker)
        yield
    finally:
        with suppress(OSError):  # Windows keeps a file that is open, and a folder with files in it stays.
            os.unlink(lock.lock_file)
            if is_new:
                folder.rmdir()
        lock.release()


def _clear_up(folder: Path) -> None:
    """Put right what a killed run left."""
    complete_swap(folder, MANIFEST)
    remove_abandoned(folder)
    for leftover in folder.glob(".partial-*/"):
        if not leftover.with_name(f"{leftover.name}.lock").exists():  # No live process holds it.
            shutil.rmtree(leftover, ignore_errors=True)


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
def staged(folder: str | Path, replaced: Collection[str] | None = None) -> Iterator[Path]:
    """Yield a scratch folder whose files replace the result in `folder`, all at once, if the block succeeds.

    The caller has `claimed` the folder. `replaced` names the old result's files; by default its manifest does.
    """
    folder = Path(folder)
    with scratch_folder(folder) as scratch:
        (result := scratch / "result").mkdir()
        yield result
        follow_umask(result)
        try:
            swap(folder, result_files(folder) if replaced is None else replaced, result)
        finally:
            complete_swap(folder, MANIFEST)


@contextmanager
def updating(folder: str | Path) -> Iterator[Path]:
    """Claim a finished result, and yield a copy of its files that replaces it, all at once, if the block succeeds.

    Call `finish` on the copy if a file is added or removed.
    """
    folder = Path(folder)
    read_manifest(folder)
    with claimed(folder, overwrite=True), staged(folder) as scratch:
        for name in result_files(folder):
            shutil.copy2(folder / name, scratch / name)
        yield scratch
