"""Cache intermediate results, such as lookup tables and corpora, under a key of everything that shaped them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout

from vlgbert.hub.folders import FORMAT_VERSION, digest
from vlgbert.hub.package import package_files
from vlgbert.hub.scratch import LOCKS, remove_abandoned
from vlgbert.logs import log

_TOKENIZATION = ("segmentation_vlgbert.py", "tokenization_vlgbert.py")
_NETWORK = (
    "configuration_vlgbert.py",
    "modeling_vlgbert.py",
    "architectures_vlgbert.py",
    "attention_vlgbert.py",
    "backbones_vlgbert.py",
    "heads_vlgbert.py",
    "tags_vlgbert.py",
    "pairs_vlgbert.py",
    "parsing_vlgbert.py",
    "pooling_vlgbert.py",
)
# The source files that shape each stage. Their text is a part of the key, so there is no version number to raise.
_SOURCES = {
    "table": ("grounding/*.py", *_TOKENIZATION),
    "corpus": ("corpora/**/*.py", "syntax/*.py", *_TOKENIZATION),
    "encoder": (*_NETWORK, *_TOKENIZATION, "grounding/*.py", "syntax/*.py", "training/*.py", "pretraining/**/*.py"),
    "pictures": (
        "multimodal/features.py",
        "multimodal/regions.py",
        "grounding/vision.py",
        "corpora/pictures.py",
        "multimodal/videos.py",
    ),
    "text": (),
    "features": ("probing/encoder.py", "modeling_vlgbert.py", "architectures_vlgbert.py", "backbones_vlgbert.py"),
    "bigrams": ("probing/bigrams.py", "corpora/**/*.py", *_TOKENIZATION),
    "probes": ("probing/*.py", "attention_vlgbert.py"),
    "ablation": ("*_vlgbert.py", "classification/*.py", "grounding/*.py", "training/*.py", "pretraining/**/*.py"),
}
_LIBRARIES = {"corpus": ("spacy",), "encoder": ("spacy",)}


@cache
def rules_version(stage: str) -> str:
    """Return a digest of the source code and the library versions that shape a stage."""
    files = package_files(_SOURCES[stage])
    libraries = list(map(version, _LIBRARIES.get(stage, ())))
    return digest([FORMAT_VERSION, libraries, [path.read_text(encoding="utf-8") for path in files]])


def cache_folder(stage: str, *inputs: object) -> Path:
    """Return the cache folder for a stage with these inputs.

    It also removes killed runs' scratch folders from the whole cache, since their entries may never be used again.
    """
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vlgbert"
    root = Path(os.environ.get("VLGBERT_CACHE") or default)
    remove_abandoned(root, f"**/{LOCKS}")
    return root / f"{stage}-{digest([*inputs, rules_version(stage)])[:12]}"


def stamps(*paths: str | Path) -> list[tuple[str, int, int]]:
    """Return the path, size and modification time of these files, and of the files in these folders."""
    files = [file for path in map(Path, paths) for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
    return [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


@contextmanager
def building(entry: Path, share: int = 0) -> Iterator[None]:
    """Lock a cache entry, or one `share` of it, while it is built. Another process waits, and can then reuse it."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(entry.with_name(f".{entry.name}-{share}.lock"))
    try:
        lock.acquire(timeout=1)
    except Timeout:
        log.warning(f"Waiting for another run that is building {entry}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
