"""Read labelled spans from formats with a word on each line: CoNLL-U, Universal PropBank, IOB2 and CoNLL-2012."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, groupby
from pathlib import Path

from vlgbert.corpora.files import read_lines
from vlgbert.corpora.formats.treebanks import read_blocks, read_treebank
from vlgbert.errors import VLGBertError
from vlgbert.probing.readers.spans import Annotated, Target

Rows = list[tuple[int, list[str]]]

_PREDICATE_COLUMN = 10
_NO_ROLE = ("_", "", "V", "C-V")
_IOB_TAG = re.compile(r"O|[BI]-\S+")
_MENTION_MARK = re.compile(r"(\(?)(\d+)(\)?)")


def _word_span(index: int) -> tuple[int, int]:
    return index, index + 1


def _row_groups(path: Path) -> Iterator[Rows]:
    """Yield each block of rows between blank lines and comments, with line numbers. "#" before a tab is a word."""

    def is_row(pair: tuple[int, str]) -> bool:
        return bool(pair[1].strip()) and not re.match(r"#(?!\t)", pair[1].lstrip(" "))

    for has_rows, lines in groupby(enumerate(read_lines(path), start=1), is_row):
        if has_rows:
            yield [
                (number, [cell.strip() for cell in line.strip().split("\t" if "\t" in line else None)])
                for number, line in lines
            ]


def read_tags(path: Path) -> Iterator[Annotated]:
    """Label each word with its treebank tag (XPOS), or with its universal tag if it has none."""
    for block in read_blocks(path):
        tags = [row[3] if row[4] == "_" else row[4] for _, row in block.word_rows]
        yield Annotated(
            block.words, [Target((_word_span(index),), (tag,)) for index, tag in enumerate(tags) if tag != "_"]
        )


def read_dependencies(path: Path) -> Iterator[Annotated]:
    """Label each (dependent, head) pair with its relation. The root has no head, and therefore no target."""
    for tree in read_treebank(path):
        arcs = enumerate(zip(tree["heads"], tree["relations"], strict=True))
        yield Annotated(
            tree["words"],
            [Target((_word_span(index), _word_span(head - 1)), (name,)) for index, (head, name) in arcs if head],
        )


def read_roles(path: Path) -> Iterator[Annotated]:
    """Label each (predicate, argument's head word) pair of Universal PropBank with its semantic role."""
    for group in _row_groups(path):
        rows = [(number, row) for number, row in group if not re.fullmatch(r"\d+[-.]\d+", row[0])]
        senses = [row[_PREDICATE_COLUMN:][:1] for _, row in rows]
        predicates = [index for index, sense in enumerate(senses) if sense not in ([], ["_"], [""])]
        targets = []
        for index, (number, row) in enumerate(rows):
            roles = row[_PREDICATE_COLUMN + 1 :]
            if row[0] != str(index + 1) or len(row) < _PREDICATE_COLUMN or len(roles) < len(predicates):
                raise VLGBertError(
                    f"{path}, line {number}: expected word {index + 1} in CoNLL-U's ten columns, then its sense, "
                    "then a role for each of the sentence's predicates."
                )
            pairs = zip(predicates, roles, strict=False)
            targets += [
                Target((_word_span(verb), _word_span(index)), (role,)) for verb, role in pairs if role not in _NO_ROLE
            ]
        yield Annotated([row[1] for _, row in rows], targets)


def read_entities(path: Path) -> Iterator[Annotated]:
    """Label each entity with its type. A row has a number, a word and a tag, or else starts with the word.

    The first form is Universal NER's. In the second, the tag is the last column.
    """
    for rows in _row_groups(path):
        is_numbered = all(row[0].isdecimal() and len(row) > 2 for _, row in rows) and rows[0][1][0] == "1"
        words: list[str] = []
        targets: list[Target] = []
        for index, (number, row) in enumerate(rows):
            word, tag = row[1:3] if is_numbered else (row[0], row[-1])
            if len(row) < 2 or not _IOB_TAG.fullmatch(tag):
                raise VLGBertError(f"{path}, line {number}: expected a word and a tag such as O, B-PER or I-PER.")
            words.append(word)
            follows_same_type = targets and targets[-1].spans[0][1] == index and targets[-1].labels == (tag[2:],)
            if tag[0] == "I" and follows_same_type:
                targets[-1] = Target(((targets[-1].spans[0][0], index + 1),), (tag[2:],))
            elif tag != "O":
                targets.append(Target((_word_span(index),), (tag[2:],)))
        yield Annotated(words, targets)


def read_coreference(path: Path) -> Iterator[Annotated]:
    """Label each pair of mentions in a sentence with whether they corefer, from CoNLL-2012's or OntoGUM's columns.

    OntoGUM has three columns and no sentence breaks, so there a full stop outside all mentions ends a sentence.
    """
    for rows in _row_groups(path):
        words: list[str] = []
        mentions: dict[tuple[int, int], str] = {}
        opened: dict[str, list[int]] = defaultdict(list)
        for number, row in rows:
            if len(row) < 3 or not re.fullmatch(r"[-_]|[()|\d]+", row[-1]):
                raise VLGBertError(
                    f"{path}, line {number}: expected a word, and mentions such as (1) in the last column."
                )
            words.append(row[1] if len(row) == 3 else row[3])
            for opens, entity, closes in _MENTION_MARK.findall(row[-1]):
                if opens:
                    opened[entity].append(len(words) - 1)
                if closes and not opened[entity]:
                    raise VLGBertError(f"{path}, line {number}: mention {entity} ends but never began.")
                if closes:
                    mentions[opened[entity].pop(), len(words)] = entity
            is_last = number == rows[-1][0]
            if is_last and any(opened.values()):
                raise VLGBertError(f"{path}, line {number}: a mention is still open at the end of the sentence.")
            if is_last or (len(row) == 3 and words[-1] in (".", "!", "?") and not any(opened.values())):
                pairs = combinations(sorted(mentions), 2)
                yield Annotated(words, [Target((a, b), (str(int(mentions[a] == mentions[b])),)) for a, b in pairs])
                words, mentions = [], {}
