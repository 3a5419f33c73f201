"""Find an edge-probing task's files, and sort their sentences into splits."""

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
_JSON = (".json", ".jsonl")
# Each task's native extensions and reader. SPR1's sentences are licensed, and SPR2 is several files in one.
_NATIVE: dict[str, tuple[tuple[str, ...], Callable[[Path], Iterator[Annotated]] | None]] = {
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
EDGE_TASKS = tuple(_NATIVE)


def read_span_task(task: str, paths: Paths) -> dict[str, list[Annotated]]:
    """The sentences that have targets, under `train`, `test` and perhaps `dev`.

    Without training files, `dev` trains. Without test files, `dev` is reported.
    """
    native, reader = _NATIVE[task]
    source = ", ".join(map(str, as_list(paths)))
    files = visible_files(paths)
    listed = _listed_splits(files)
    splits: dict[str, list[Annotated]] = defaultdict(list)
    with scratch_folder() as scratch:
        files += [file for path in files if path.name.endswith(".tar.gz") for file in _unpacked(path, native, scratch)]
        own = [file for file in files if suffix(file) in native and not file.name.startswith("adjunct")]
        # By name, so that an archive and its unpacked copy count once.
        by_name = {(file.parent.name, file.name): file for file in own or files if own or suffix(file) in _JSON}
        passed_over = []
        for (folder, name), file in sorted(by_name.items()):
            split = listed.get(file.stem) or split_named_in(name) or split_named_in(folder)
            if own and reader is None:
                for part, sentences in span_texts.read_proto_roles(file).items():
                    splits[part] += sentences
            elif split in ("train", "dev", "test"):
                splits[split] += (reader if own and reader else read_span_lines)(file)
            else:
                passed_over.append(name)
    if passed_over:
        log.warning(
            f"{task}: {len(passed_over):,} file(s) belong to no split and are not read, such as {passed_over[0]}."
        )
    found = {split: kept for split, sentences in splits.items() if (kept := [s for s in sentences if s.targets])}
    if len(found) < 2:
        raise VLGBertError(
            f"{source}: {task} needs labelled {' or '.join((*native, *_JSON))} files of two splits, "
            f"with train, dev or test in their names; found {', '.join(found) or 'none'}."
        )
    for split in ("train", "test"):
        if split not in found:
            log.warning(f"{task}: there is no {split} split, so dev stands in for it.")
            found[split] = found.pop("dev")
    if len({len(target.spans) for part in found.values() for sentence in part for target in sentence.targets}) > 1:
        raise VLGBertError(f"{source}: some targets have one span and others two. Keep one kind in a task.")
    return found


def _listed_splits(files: list[Path]) -> dict[str, str]:
    """GUM's `splits.md`: a heading for each split, over a list of its documents."""
    listed, split = {}, ""
    for line in (line for file in files if file.name == "splits.md" for line in read_lines(file)):
        if heading := re.match(r"##\s+(\S+)", line):
            split = heading[1]
        elif document := re.match(r"\s*[*-]\s+(\S+)", line):
            listed[document[1]] = split
    return listed


def _unpacked(archive: Path, suffixes: tuple[str, ...], scratch: Path) -> Iterator[Path]:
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
