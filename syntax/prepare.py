"""`vlgbert prepare`: parse raw text once into a corpus of trees, shard by shard."""

import hashlib
import multiprocessing
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from vlgbert.corpora.files import Paths, as_list
from vlgbert.corpora.tables import ReaderOptions
from vlgbert.errors import VLGBertError
from vlgbert.hub import folders
from vlgbert.hub.cards import public_name
from vlgbert.hub.spooling import takes_rows_or_files
from vlgbert.logs import log, progress
from vlgbert.syntax.shards import COUNTS, KIND, shard_path, shard_record, write_shard
from vlgbert.syntax.sources import Shard, Sources, reading_rules
from vlgbert.syntax.spacy_trees import DEFAULT_PIPELINE, parse_paragraphs
from vlgbert.unused_flags import changed_arguments, check_flags

_SETTINGS_FILE = "preparing.json"
# With --overwrite the new corpus is built here, so that the old one stays usable until the new one is finished.
_REPLACEMENT_FOLDER = ".replacement"


@takes_rows_or_files("train_file")
def prepare(
    output_dir: str | Path,
    *,
    train_file: Paths | None = None,
    dataset_name: str | Sequence[str] | None = None,
    split: str = "train",
    text_column: str | Sequence[str] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    file_format: str | None = None,
    wrapped: bool = False,
    streaming: bool = False,
    spacy_model: str = DEFAULT_PIPELINE,
    max_words: int = 256,
    shard_size: int = 2_000_000,
    max_shards: int | None = None,
    num_proc: int = 1,
    num_machines: int = 1,
    machine_index: int = 0,
    overwrite: bool = False,
) -> dict[str, Any] | None:
    """Write a corpus to `output_dir`, keeping the shards that an interrupted run left there.

    Args:
        wrapped: Paragraphs end at blank lines. By default each line is a paragraph.
        max_words: Longer sentences are left out, and counted.
        shard_size: The number of characters of text in each shard.
        max_shards: Stop after this many shards, for a trial.
        num_machines: Share the work. This machine writes the shards whose index modulo this is `machine_index`.

    Returns:
        The manifest, or None if other machines have shards left to write.
    """
    if min(max_words, shard_size, num_proc, 1 if max_shards is None else max_shards) < 1:
        raise VLGBertError("--max_words, --shard_size, --max_shards and --num_proc must be at least 1.")
    if not 0 <= machine_index < num_machines:
        raise VLGBertError(f"--machine_index must be from 0 to {num_machines - 1}, one less than --num_machines.")
    folder = Path(output_dir)
    with folders.claimed(folder, overwrite, _SETTINGS_FILE, as_list(train_file), machine_index):
        reading: dict[str, Any] = {
            "split": split,
            "text_column": text_column,
            "wrapped": wrapped,
            "streaming": streaming,
            **ReaderOptions(sheet=sheet, header=header, file_format=file_format),
        }
        sources = Sources(train_file, dataset_name, **reading)
        changed = changed_arguments(prepare, spacy_model=spacy_model, **reading)
        check_flags(changed, reading_rules(sources.files, sources.dataset_names, file_format))
        scheme = sources.check(spacy_model)
        parser = public_name(spacy_model) if sources.needs_parser else None
        settings = {"parser": parser, "max_words": max_words, "shard_size": shard_size}
        work_folder = folder / _REPLACEMENT_FOLDER if folders.is_finished(folder) else folder
        _start(work_folder, settings, overwrite)
        reusable_folders = [location for location in (work_folder, folder) if _stored_settings(location) == settings]
        digests: list[str] = []

        def folder_with(index: int) -> Path | None:
            """Return the folder that holds a finished shard of this index and this text, if any does."""
            return next((location for location in reusable_folders if _is_done(location, index, digests[index])), None)

        def shards_to_write() -> Iterator[Shard]:
            for shard in islice(sources.shards(shard_size), max_shards):
                digests.append(shard.digest)
                if shard.index % num_machines == machine_index and not folder_with(shard.index):
                    yield shard

        with progress(None, "Preparing", "words") as bar:
            write = partial(_parse_and_write, work_folder, spacy_model, max_words)
            for words in _parallel_map(write, shards_to_write(), num_proc):
                bar.update(words)

        locations = [location for index in range(len(digests)) if (location := folder_with(index))]
        if missing := len(digests) - len(locations):
            log.info(f"This machine's shards are done. The other machines have {missing:,} of {len(digests):,} left.")
            return None
        if work_folder != folder and machine_index:
            log.info("All shards are done. Run the same command with --machine_index 0 to replace the old corpus.")
            return None
        records = [shard_record(location, index) or {} for index, location in enumerate(locations)]
        counts = {name: sum(record[name] for record in records) for name in COUNTS}
        if not counts["sentences"]:
            raise VLGBertError(f"{', '.join(sources.names)}: no sentence of at most {max_words} words.")
        relations = sorted({relation for record in records for relation in record["relations"]})
        with nullcontext(folder) if work_folder == folder else _replacing(folder, locations) as finished:
            folders.finish(
                finished,
                KIND,
                **settings,
                **counts,
                scheme=scheme,
                relations=relations,
                sources=sources.names,
                shards=len(records),
                digest=hashlib.sha256("".join(digests).encode()).hexdigest(),
            )
        log.info(
            f"Prepared {counts['sentences']:,} sentences, {counts['words']:,} words, with {scheme!r} trees. "
            f"Left out {counts['overlong_sentences']:,} sentence(s) over {max_words} words."
        )
        return folders.read_manifest(folder)


def is_corpus(path: str | Path) -> bool:
    """Return whether `prepare` has started to write this folder, even if it has not finished."""
    return (Path(path) / _SETTINGS_FILE).exists() or folders.is_finished(path)


def _stored_settings(folder: Path) -> dict[str, object] | None:
    return folders.read_json(folder / _SETTINGS_FILE) if (folder / _SETTINGS_FILE).exists() else None


def _start(folder: Path, settings: Mapping[str, object], overwrite: bool) -> None:
    """Record the run's settings. Shards written with other settings are an error, or with `overwrite` are deleted."""
    if (earlier := _stored_settings(folder)) not in (None, settings):
        if not overwrite:
            raise VLGBertError(f"{folder} was begun with {earlier}. Repeat that, or pass --overwrite.")
        for shard in folder.glob("shard-*"):
            shard.unlink()
    folders.write_json(folder / _SETTINGS_FILE, settings)


@contextmanager
def _replacing(folder: Path, locations: Sequence[Path]) -> Iterator[Path]:
    """Yield a new folder with each shard from its location. On exit, it replaces the finished corpus in `folder`."""
    shards = [shard_path(location, index) for index, location in enumerate(locations)]
    with folders.staged(folder, [path.name for path in folder.glob("shard-*")]) as scratch:
        for path in (
            folder / _REPLACEMENT_FOLDER / _SETTINGS_FILE,
            *shards,
            *(shard.with_suffix(".json") for shard in shards),
        ):
            try:
                os.link(path, scratch / path.name)
            except OSError:  # The file system has no hard links.
                shutil.copy(path, scratch)
        yield scratch
    shutil.rmtree(folder / _REPLACEMENT_FOLDER)


def _is_done(folder: Path, index: int, digest: str) -> bool:
    return (shard_record(folder, index) or {}).get("digest") == digest


def _parse_and_write(folder: Path, spacy_model: str, max_words: int, shard: Shard) -> int:
    """Parse a shard's raw text, write all its sentences, and return their number of words."""
    sentences = (
        sentence
        for is_raw, items in groupby(shard.items, key=lambda item: isinstance(item, str))
        for sentence in (parse_paragraphs(spacy_model, map(str, items), tagged=True) if is_raw else items)
        if not isinstance(sentence, str)
    )
    return write_shard(folder, shard.index, sentences, max_words, shard.digest)


def _parallel_map(work: Callable[[Shard], int], shards: Iterable[Shard], processes: int) -> Iterator[int]:
    """Yield each shard's result in any order, holding only as many shards in memory as the processes need."""
    if processes == 1:
        yield from map(work, shards)
        return
    with ProcessPoolExecutor(processes, mp_context=multiprocessing.get_context("spawn")) as pool:
        running: set[Future] = set()
        for shard in shards:
            if len(running) == processes:
                done, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
            running.add(pool.submit(work, shard))
        yield from (future.result() for future in running)
