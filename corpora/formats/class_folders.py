"""Read a folder that has a subfolder for each class, and a file for each text."""

from collections.abc import Iterator
from pathlib import Path

from vlgbert.corpora.files import read_lines, suffix, visible_files
from vlgbert.corpora.records import Row
from vlgbert.errors import VLGBertError
from vlgbert.logs import log


def folder_rows(folder: Path) -> Iterator[Row]:
    """Yield the `file`, `text` and `label` of each `CLASS/NAME.txt`."""
    files = [file.relative_to(folder) for file in visible_files(folder)]
    text_files = [file for file in files if suffix(file) in (".txt", ".text", ".md", "") and len(file.parts) > 1]
    if not text_files or any(len(file.parts) > 2 for file in text_files):
        raise VLGBertError(f"{folder} is a folder, but not one of CLASS/NAME.txt. Name a file, or one split's folder.")
    if others := sorted(set(files) - set(text_files)):
        log.warning(f"{folder}: passed over {len(others):,} other file(s), such as {others[0]}.")
    for number, file in enumerate(text_files, start=1):
        text = "".join(read_lines(folder / file)).strip()
        yield number, {"file": file.as_posix(), "text": text, "label": file.parts[0]}
