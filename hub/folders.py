"""Write result folders safely. A folder is finished once it holds its manifest, which is written last."""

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
from vlgbert.hub.swapping import complete_swap, files_in, has_unfinished_swap, swap, with_parent

MANIFEST = "vlgbert.json"
CARD = "README.md"
OUTPUT_LAYER_FOLDER = "classifier"  # Where a plain export keeps that layer for sentence-transformers.
_KINDS_WITHOUT_CARD = ("corpus", "probing study", "ablation")
_EARLIER_HIDDEN_FILES = (".out_of_fold.safetensors",)  # Manifests of version 0.1.0 do not list it.

FORMAT_VERSION = 2


def digest(content: object) -> str:
    """Return the SHA-256 digest of any value that JSON can hold."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block succeeds."""
    path = Path(path)
    with scratch_folder(path.parent) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(path)


def write_json(path: str | Path, content: object) -> None:
    """Write a JSON file atomically."""
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: str | Path) -> Any:
    return json.loads(Path(path).read_text(encoding="utf-8"))


def is_finished(folder: str | Path) -> bool:
    """Return whether a folder has a manifest."""
    return (Path(folder) / MANIFEST).is_file()


def finish(folder: str | Path, kind: str, **content: object) -> None:
    """Write the manifest, which marks a folder as finished. It lists the `files` to publish and the `hidden_files`."""
    hidden = (path.name for path in Path(folder).glob(".*") if not path.name.startswith((".lock-", ".partial-")))
    listed = {
        "files": sorted({MANIFEST, *(name for name in files_in(Path(folder)) if not name.startswith("."))}),
        "hidden_files": sorted(hidden),
    }
    write_json(Path(folder) / MANIFEST, {"kind": kind, "format_version": FORMAT_VERSION, **content, **listed})


def result_files(folder: Path) -> set[str]:
    """Return the names of the finished result's files. Any other file in the folder belongs to the user."""
    if not is_finished(folder):
        return set()
    manifest = read_json(folder / MANIFEST)
    card = [CARD] * (manifest.get("kind") not in _KINDS_WITHOUT_CARD)
    names = [MANIFEST, *card, *manifest.get("files", ()), *manifest.get("hidden_files", ()), *_EARLIER_HIDDEN_FILES]
    # A manifest may be anyone's, so it must not lead out of the folder, even through a linked subfolder.
    inside = {name for name in files_in(folder) if "/" not in name or not (folder / name).parent.is_symlink()}
    # The user's own lines may be in a .gitignore, so it outlasts the result.
    return {name for name in inside.intersection(names) if (folder / name).is_file()} - {".gitignore"}


def read_manifest(folder: str | Path, kind: str | None = None) -> dict[str, Any]:
    """Return a folder's manifest. Refuse a folder that is unfinished, of another `kind`, or of a newer format."""
    if not is_finished(folder):
        raise VLGBertError(f"{folder} is not a finished {kind or 'result'}: it has no {MANIFEST}.")
    manifest = read_json(Path(folder) / MANIFEST)
    if kind and manifest["kind"] != kind:
        raise VLGBertError(f"{folder} holds a {manifest['kind']}, not a {kind}.")
    if manifest["format_version"] > FORMAT_VERSION:
        raise VLGBertError(f"{folder} has format {manifest['format_version']}; upgrade vlgbert to read it.")
    return manifest


def check_not_input(output: str | Path, inputs: Iterable[str | Path | None]) -> None:
    """Refuse an output that is one of the inputs, under any name or link."""
    for source in inputs:
        if source and os.path.exists(source) and os.path.exists(output) and os.path.samefile(source, output):
            raise VLGBertError(f"Writing to {output} would replace its own source, {source}. Choose another name.")


@contextmanager
def claimed(
    folder: str | Path,
    overwrite: bool,
    unfinished_marker: str | None = None,
    inputs: Iterable[str | Path | None] = (),
    share: int = 0,
) -> Iterator[None]:
    """Lock an output folder, and check that it may be written to.

    The operating system holds the lock, so it ends with its process.

    Args:
        overwrite: Whether a finished result may be replaced.
        unfinished_marker: A file that shows that the folder's content is an unfinished run of the same command.
        inputs: What the command reads, which the folder must not be.
        share: The part to lock, where several processes each write their own part.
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


def recover(folder: str | Path) -> None:
    """Complete the replacement of a result's files, if a killed run left it unfinished."""
    if has_unfinished_swap(Path(folder)):
        with claimed(folder, overwrite=True):
            pass


def _clear_up(folder: Path) -> None:
    """Complete a killed run's swap, and remove its scratch folders."""
    complete_swap(folder, MANIFEST)
    remove_abandoned(folder)
    for leftover in folder.glob(".partial-*/"):
        if not leftover.with_name(f"{leftover.name}.lock").exists():  # No live process holds it.
            shutil.rmtree(leftover, ignore_errors=True)


def _check_output(folder: Path, overwrite: bool, unfinished_marker: str | None) -> None:
    """Refuse a finished result unless `overwrite` is set, and always refuse a folder of other programs' files."""
    if is_finished(folder):
        if not overwrite:
            raise VLGBertError(f"{folder} holds a finished result. Choose another --output_dir, or pass --overwrite.")
    elif not (unfinished_marker and (folder / unfinished_marker).exists()) and any(folder.glob("[!.]*")):
        raise VLGBertError(f"{folder} holds files that this command did not write. Choose an empty --output_dir.")


def follow_umask(folder: Path) -> None:
    """Give a folder's files the permissions of a new file, since safetensors makes them private to their owner.

    The umask cannot be read without setting it, so the permissions are copied from a new file.
    """
    (probe := folder / ".mode").touch()
    for name in files_in(folder):
        shutil.copymode(probe, folder / name)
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
            shutil.copy2(folder / name, with_parent(scratch / name))
        yield scratch
