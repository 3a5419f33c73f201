"""Find users' files and read them as lines of text."""

import codecs
import glob
import gzip
import io
import mimetypes
import re
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import chardet

from vlgbert.errors import VLGBertError, first_line
from vlgbert.logs import log

STANDARD_INPUT = "-"
MAX_RECORD_CHARS = 1_000_000
CHUNK_SIZE = 1024
_WINDOW_CHARS = 1_000_000
_BLOCK_BYTES = 65_536
# Unicode, and the code pages that Windows saves text in.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "cp949", "gb18030", "big5"),
)
_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "development", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing"], "test"),
}

Paths = str | Path | Sequence[str | Path]
Item = TypeVar("Item")


def as_list(value: Any) -> list[Any]:
    """Return one name or path as a list of one, None as an empty list, and any other sequence as a list."""
    return [] if value is None else [value] if isinstance(value, str | Path) else list(value)


def suffix(path: str | Path) -> str:
    """Return a file's extension in lower case, ignoring a final `.gz`."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


def expand(paths: Paths, suffixes: Collection[str]) -> list[Path]:
    """Return the files that `paths` name: files, the matches of globs, and folders' files with one of `suffixes`."""
    files: list[Path] = []
    for name in map(str, as_list(paths)):
        matches = [name] if Path(name).exists() else sorted(glob.glob(name, recursive=True))
        if not matches:
            raise VLGBertError(f"{name}: no such file or folder.")
        for match in map(Path, matches):
            files.extend(_folder_files(match, suffixes) if match.is_dir() else [match])
    return list(dict.fromkeys(files))


def visible_files(paths: Paths) -> list[Path]:
    """Return the named files, and every file that is not hidden in the named folders."""
    files: list[Path] = []
    for path in map(Path, as_list(paths)):
        if not path.exists():
            raise VLGBertError(f"{path}: no such file or folder.")
        inside = [path / name for name in sorted(glob.glob("**", root_dir=path, recursive=True))]
        files += [file for file in inside if file.is_file()] if path.is_dir() else [path]
    return files


def split_named_in(name: str) -> str | None:
    """Return `"train"`, `"dev"` or `"test"`, by the last word in a file's name that names a split, or else None."""
    words = re.findall("[a-z]+", name.lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def _folder_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Return a folder's files that have one of `suffixes`, and warn of the others."""
    files = visible_files(folder)
    notices = ("readme", "license", "licence")
    kept = [file for file in files if suffix(file) in suffixes and not file.name.lower().startswith(notices)]
    if not kept:
        raise VLGBertError(f"{folder} holds no {', '.join(sorted(suffixes))} file.")
    if others := sorted(file.name for file in set(files) - set(kept)):
        log.warning(f"{folder}: passed over {len(others):,} other file(s), such as {others[0]}.")
    return kept


@contextmanager
def _open_bytes(path: str | Path) -> Iterator[io.BufferedIOBase]:
    """Open a file or standard input, and decompress it if it is gzipped."""
    try:
        with ExitStack() as opened:
            stream: Any = sys.stdin.buffer if path == STANDARD_INPUT else opened.enter_context(open(path, "rb"))
            yield opened.enter_context(gzip.open(stream)) if stream.peek(2).startswith(b"\x1f\x8b") else stream
    except (OSError, EOFError, zlib.error) as error:
        raise VLGBertError(f"Cannot read {path}: {getattr(error, 'strerror', None) or first_line(error)}.") from error


def _refuse_other_content(path: str | Path, mime_type: str | None) -> None:
    """Raise an error if the MIME type shows that the file is not text."""
    if mime_type and not mime_type.startswith("text/") and mime_type != "application/octet-stream":
        is_visual = mime_type.startswith(("image/", "video/"))
        raise VLGBertError(
            f"{path} holds {'a picture or a video' if is_visual else 'other data'} ({mime_type}), not text. "
            "Give a file of texts, such as .csv, .xlsx or .txt, under its own extension."
            + (" Photos and videos go to `vlgbert match --images`." if is_visual else "")
        )


def _decoded_blocks(path: str | Path) -> Iterator[str]:
    """Yield a file's text in blocks. The first block that is not ASCII decides the encoding."""
    if (by_name := mimetypes.guess_type(Path(path).name)[0]) and by_name.startswith("image/"):  # SVG is text inside.
        _refuse_other_content(path, by_name)
    with _open_bytes(path) as stream:
        blocks = iter(lambda: stream.read(_BLOCK_BYTES) + stream.readline(_BLOCK_BYTES), b"")
        for block in blocks:
            if block.isascii():  # ASCII reads the same in each of the possible encodings.
                yield block.decode()
                continue
            detected = chardet.detect(block, include_encodings=_ENCODINGS)
            if not detected["encoding"]:
                _refuse_other_content(path, detected["mime_type"])
            encoding = detected["encoding"] or "utf-8"
            if not encoding.lower().startswith("utf"):
                log.warning(f"{path}: not UTF-8, so read as {encoding}. If that is wrong, save it as UTF-8.")
            yield from codecs.iterdecode(chain([block], blocks), encoding)


def read_lines(path: str | Path, limit: int = MAX_RECORD_CHARS) -> Iterator[str]:
    """Yield a text file's lines, with Unix line ends, and refuse a line of over `limit` characters.

    The file may be gzipped. It is in UTF-8, UTF-16 with a byte order mark, or a Windows code page.
    """
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    number, line = 1, ""
    try:
        for block in chain(_decoded_blocks(path), [None]):
            for part in io.StringIO(newlines.decode(block or "", final=block is None)):
                line += part
                if len(line) - part.endswith("\n") > limit:
                    raise VLGBertError(f"{path}, line {number}: over the limit of {limit:,} characters. Split it.")
                if "\0" in part:
                    raise VLGBertError(f"{path}, line {number}: this is not text. Save the file as UTF-8.")
                if part.endswith("\n"):
                    yield line.removeprefix("\ufeff")  # Concatenated files have several byte order marks.
                    number, line = number + 1, ""
    except UnicodeDecodeError as error:
        number += error.object[: error.start].count(b"\n")
        raise VLGBertError(
            f"{path}, line {number}: this is not text in one encoding. Save the file as UTF-8."
        ) from error
    if line := line.removeprefix("\ufeff"):
        yield line


def warn_about_lines(source: str, problem: str, lines: Sequence[int]) -> None:
    """Warn of the rows that start on `lines`, if there are any. `problem` completes "3 row(s) ..."."""
    if lines:
        first = ", ".join(map(str, lines[:5])) + (", ..." if len(lines) > 5 else "")
        log.warning(f"{source}: {len(lines):,} row(s) {problem} (line{'s' * (len(lines) > 1)} {first}).")


def chunks(items: Iterable[Item], chars: Callable[[Item], int], most: int = CHUNK_SIZE) -> Iterator[list[Item]]:
    """Yield the items in lists of up to `most`. A list ends sooner if its items are long, to bound the memory used."""
    window: list[Item] = []
    size = 0
    for item in items:
        window.append(item)
        size += chars(item)
        if len(window) == most or size >= _WINDOW_CHARS:
            yield window
            window, size = [], 0
    if window:
        yield window
