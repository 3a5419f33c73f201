"""Find this package's own files, for the cache's keys and for a Space."""

from collections.abc import Iterable
from pathlib import Path

PACKAGE = Path(__file__).parent.parent


def package_files(patterns: Iterable[str]) -> list[Path]:
    """Return the files that match the patterns. One that matches nothing is an error, since a file has then moved."""
    files: set[Path] = set()
    for pattern in patterns:
        if not (matches := [path for path in PACKAGE.glob(pattern) if path.is_file()]):
            raise LookupError(f"No file of the package matches {pattern!r}. Update the list that names it.")
        files.update(matches)
    return sorted(files)
