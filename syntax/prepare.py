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
from vlgbert.logs import log, progress
from vlgbert.syntax.shards import COUNTS, KIND, shard_path, shard_record, write_shard
from vlgbert.syntax.sources import Shard, Sources, reading_rules
from vlgbert.syntax.spacy_trees import DEFAULT_PIPELINE, parse_paragraphs
from vlgbert.unused_flags import changed_arguments, check_flags

_STARTED = "preparing.json"
_REPLACEMENT = ".replacement"  # A finished corpus stays whole while the one that overwrites it is built here.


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
        wrapped: Blank lines end paragraphs. By default each line is one.
        max_words: Longer sentences are left out, and counted.
        shard_size: Characters of text in each shard.
        max_shards: Stop after this many, for a trial.
        num_machines: With `machine_index`, take only the shards whose index leaves that remainder.

    Returns:
        The manifest, or None while other machines still owe shards.
    """
    if min(max_words, shard_size, num_proc, 1 if max_shards is None else max_shards) < 1:
        raise VLGBertError("--max_words, --shard_size, --max_shards and --num_proc must be at least 1.")
    if not 0 <= machine_index < num_machines:
        raise VLGBertError(f"--machine_index must be from 0 to {num_machines - 1}, one less than --num_machines.")
    folder = Path(output_dir)
    with folders.claimed(folder, overwrite, _STARTED, as_list(train_file), machine_index):
        reading: dict[str, Any] = {
            "split": split,
            "text_column": text_column,
            "wrapped": wrapped,
            "streaming": streaming,
            **ReaderOptions(sheet=sheet, header=header, file_format=file_format),
        }
        sources = Sources(train_file, dataset_name, **reading)
        given = changed_arguments(prepare, spacy_model=spacy_model, **reading)
        check_flags(given, reading_rules(sources.files, sources.dataset_names, file_format))
        scheme = sources.check(spacy_model)
        parser = public_name(spacy_model) if sources.needs_parser else None
        settings = {"parser": parser, "max_words": max_words, "shard_size": shard_size}
        work = folder / _REPLACEMENT if folders.is_finished(folder) else folder
        _start(work, settings, overwrite)
        places = [place for place in (work, folder) if _begun_with(place) == settings]
        digests: list[str] = []

        def holder(index: int) -> Path | None:
            return next((place for place in places if _is_done(place, index, digests[index])), None)

        def owed() -> Iterator[Shard]:
            for shard in islice(sources.shards(shard_size), max_shards):
                digests.append(shard.digest)
                if shard.index % num_machines == machine_index and not holder(shard.index):
                    yield shard

        with progress(None, "Preparing", "words") as bar:
            for words in _map(partial(_write, work, spacy_model, max_words), owed(), num_proc):
                bar.update(words)

        holders = [place for index in range(len(digests)) if (place := holder(index))]
        if missing := len(digests) - len(holders):
            log.info(f"This machine's shards are done; {missing:,} of {len(digests):,} are still owed by the others.")
            return None
        if work != folder and machine_index:
            log.info("All shards are done. Run the same command with --machine_index 0 to replace the old corpus.")
            return None
        records = [shard_record(place, index) or {} for index, place in enumerate(holders)]
        counts = {name: sum(record[name] for record in records) for name in COUNTS}
        if not counts["sentences"]:
            raise VLGBertError(f"{', '.join(sources.names)}: no sentence of at most {max_words} words.")
        relations = sorted({relation for record in records for relation in record["relations"]})
        with nullcontext(folder) if work == folder else _replacing(folder, holders) as finished:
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
    """Whether `prepare` began this folder, finished or not."""
    return (Path(path) / _STARTED).exists() or folders.is_finished(path)


def _begun_with(folder: Path) -> dict[str, object] | None:
    return folders.read_json(folder / _STARTED) if (folder / _STARTED).exists() else None


def _start(folder: Path, settings: Mapping[str, object], overwrite: bool) -> None:
    if (earlier := _begun_with(folder)) not in (None, settings):
        if not overwrite:
            raise VLGBertError(f"{folder} was begun with {earlier}. Repeat that, or pass --overwrite.")
        for shard in folder.glob("shard-*"):
            shard.unlink()
    folders.write_json(folder / _STARTED, settings)


@contextmanager
def _replacing(folder: Path, holders: Sequence[Path]) -> Iterator[Path]:
    """Yield a folder with each shard from the folder that holds it. It then replaces the finished corpus."""
    shards = [shard_path(place, index) for index, place in enumerate(holders)]
    with folders.staged(folder, [path.name for path in folder.glob("shard-*")]) as scratch:
        for path in (folder / _REPLACEMENT / _STARTED, *shards, *(shard.with_suffix(".json") for shard in shards)):
            try:
                os.link(path, scratch / path.name)
            except OSError:  # The file system has no links.
                shutil.copy(path, scratch)
        yield scratch
    shutil.rmtree(folder / _REPLACEMENT)


def _is_done(folder: Path, index: int, digest: str) -> bool:
    return (shard_record(folder, index) or {}).get("digest") == digest


def _write(folder: Path, spacy_model: str, max_words: int, shard: Shard) -> int:
    sentences = (
        sentence
        for is_raw, run in groupby(shard.items, key=lambda item: isinstance(item, str))
        for sentence in (parse_paragraphs(spacy_model, map(str, run), tagged=True) if is_raw else run)
        if not isinstance(sentence, str)
    )
    return write_shard(folder, shard.index, sentences, max_words, shard.digest)


def _map(work: Callable[[Shard], int], shards: Iterable[Shard], processes: int) -> Iterator[int]:
    """Like `map`, over processes, with only as many shards in memory as are being worked on."""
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
