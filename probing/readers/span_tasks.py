"""Find an edge-probing task's files, and read their sentences into splits."""

import re
import shutil
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from vlgbert.corpora.files import Paths, as_list, read_lines, split_named_in, suffix, visible_files
from vlgbert.errors import VLGBertError, first_line
from vlgbert.hub.scratch import scratch_folder
from vlgbert.logs import log
from vlgbert.probing.readers import span_columns, span_texts
from vlgbert.probing.readers.spans import Annotated, read_span_lines

MAX_ARCHIVED_BYTES = 2**30
_JSON_SUFFIXES = (".json", ".jsonl")
# The extensions and the reader of each task's own format. SPR1 has none, because its sentences need a licence.
# SPR2's one file holds all its splits, so `read_span_task` reads it differently.
_NATIVE_FORMATS: dict[str, tuple[tuple[str, ...], Callable[[Path], Iterator[Annotated]] | None]] = {
    "pos": ((".conllu",), span_columns.read_tags),
    "constituents": ((".ptb", ".mrg"), span_texts.read_constituents),
    "dependencies": ((".conllu",), span_columns.read_dependencies),
    "ner": ((".iob2", ".iob", ".bio"), span_columns.read_entities),
    "srl": ((".conllu",), span_columns.read_roles),
    "coreference": ((".conll",), span_columns.read_coreference),
    "spr1": ((), None),
    "spr2": ((".tsv",), None),
    "winograd": ((".txt",), span_texts.read_pronouns),
    "semeval": ((".txt",), span_texts.read_relations),
}
EDGE_TASKS = tuple(_NATIVE_FORMATS)


def read_span_task(task: str, paths: Paths) -> dict[str, list[Annotated]]:
    """Return the sentences that have targets, under `train`, `test` and perhaps `dev`.

    If there are no training files or no test files, `dev` takes their place.
    """
    native_suffixes, reader = _NATIVE_FORMATS[task]
    source = ", ".join(map(str, as_list(paths)))
    files = visible_files(paths)
    split_by_document = _listed_splits(files)
    splits: dict[str, list[Annotated]] = defaultdict(list)
    with scratch_folder() as scratch:
        files += [
            file for path in files if path.name.endswith(".tar.gz") for file in _unpack(path, native_suffixes, scratch)
        ]
        native_files = [
            file for file in files if suffix(file) in native_suffixes and not file.name.startswith("adjunct")
        ]
        chosen = native_files or [file for file in files if suffix(file) in _JSON_SUFFIXES]
        # Files are keyed by name, so that an archive and its unpacked copy count once.
        by_name = {(file.parent.name, file.name): file for file in chosen}
        skipped = []
        for (folder, name), file in sorted(by_name.items()):
            split = split_by_document.get(file.stem) or split_named_in(name) or split_named_in(folder)
            if native_files and reader is None:
                for part, sentences in span_texts.read_proto_roles(file).items():
                    splits[part] += sentences
            elif split in ("train", "dev", "test"):
                splits[split] += (reader if native_files and reader else read_span_lines)(file)
            else:
                skipped.append(name)
    if skipped:
        log.warning(f"{task}: {len(skipped):,} file(s) belong to no split and are not read, such as {skipped[0]}.")
    with_targets = {split: [sentence for sentence in splits[split] if sentence.targets] for split in splits}
    labelled = {split: sentences for split, sentences in with_targets.items() if sentences}
    if len(labelled) < 2:
        raise VLGBertError(
            f"{source}: {task} needs labelled {' or '.join((*native_suffixes, *_JSON_SUFFIXES))} files of two splits, "
            f"with train, dev or test in their names; found {', '.join(labelled) or 'none'}."
        )
    for split in ("train", "test"):
        if split not in labelled:
            log.warning(f"{task}: there is no {split} split, so dev is used instead.")
            labelled[split] = labelled.pop("dev")
    if len({len(target.spans) for part in labelled.values() for sentence in part for target in sentence.targets}) > 1:
        raise VLGBertError(f"{source}: some targets have one span and others two. Keep one kind in a task.")
    return labelled


def _listed_splits(files: list[Path]) -> dict[str, str]:
    """Return each document's split from GUM's `splits.md`, which lists the documents under a heading for each split."""
    listed, split = {}, ""
    for line in (line for file in files if file.name == "splits.md" for line in read_lines(file)):
        if heading := re.match(r"##\s+(\S+)", line):
            split = heading[1]
        elif document := re.match(r"\s*[*-]\s+(\S+)", line):
            listed[document[1]] = split
    return listed


def _unpack(archive: Path, suffixes: tuple[str, ...], scratch: Path) -> Iterator[Path]:
    """Extract the archive's files with these suffixes into `scratch`, and yield their paths."""
    size = 0
    try:
        with tarfile.open(archive) as opened:
            for member in opened:
                size += member.size
                if size > MAX_ARCHIVED_BYTES:
                    raise VLGBertError(f"{archive} holds over {MAX_ARCHIVED_BYTES:,} bytes. Unpack it yourself.")
                inner = Path(member.name)
                is_wanted = member.isfile() and suffix(inner) in suffixes and not inner.name.startswith(".")
                if is_wanted and (content := opened.extractfile(member)):
                    path = Path(scratch, inner.parent.name.strip("."), inner.name)
                    path.parent.mkdir(exist_ok=True)
                    with path.open("wb") as copy:
                        shutil.copyfileobj(content, copy)
                    yield path
    except (tarfile.TarError, EOFError) as error:
        raise VLGBertError(f"Cannot read {archive}: {first_line(error)}.") from error
