"""Read labelled spans from running text: bracketed trees, SemEval-2010 Task 8, definite pronouns and proto-roles."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from statistics import mean
from typing import Any

from vlgbert.corpora.files import read_lines
from vlgbert.corpora.formats.treebanks import read_blocks
from vlgbert.errors import VLGBertError
from vlgbert.probing.readers.spans import Annotated, Target, checked_span
from vlgbert.segmentation_vlgbert import Span, split_words

_ESCAPED_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
_SEMEVAL_SENTENCE = re.compile(r'\d+\s+"(.*)<e1>(.+)</e1>(.*)<e2>(.+)</e2>(.*)"')
_SEMEVAL_LABEL = re.compile(r"Other|[\w-]+\(e[12],e[12]\)")
_PROTO_ROLE_COLUMNS = (
    *("Is.Pilot", "Split", "Sentence.ID", "Pred.Token", "Arg.Tokens.Begin", "Arg.Tokens.End"),
    *("Property", "Response", "Applicable"),
)
_MIN_MEAN_RATING = 4


def _words(text: str) -> list[str]:
    return [text[start:end] for start, end in split_words(text)]


def read_constituents(path: Path) -> Iterator[Annotated]:
    """Label each phrase of Penn-style trees with its category, or with several if it is a unary chain.

    Function tags and traces are left out.
    """
    words: list[str] = []
    phrases: dict[Span, set[str]] = defaultdict(set)
    nodes: list[dict[str, Any]] = []
    number = 0
    for number, line in enumerate(read_lines(path), start=1):
        for token in re.findall(r"[()]|[^\s()]+", line):
            if token == "(":
                if nodes:
                    nodes[-1].update(is_phrase=True, label=nodes[-1]["label"] or "ROOT")
                nodes.append({"label": None, "start": len(words), "is_phrase": False})
            elif not nodes:
                raise VLGBertError(f"{path}, line {number}: {token!r} stands outside any bracketed tree.")
            elif token == ")":
                node = nodes.pop()
                if node["is_phrase"] and node["label"] not in ("ROOT", "TOP") and node["start"] < len(words):
                    phrases[node["start"], len(words)].add(re.split("[-=]", node["label"])[0])
                if not nodes:
                    yield Annotated(words, [Target((span,), tuple(sorted(names))) for span, names in phrases.items()])
                    words, phrases = [], defaultdict(set)
            elif nodes[-1]["label"] is None:
                nodes[-1]["label"] = token
            elif nodes[-1]["label"] != "-NONE-":
                words.append(_ESCAPED_BRACKETS.get(token, token))
    if nodes:
        raise VLGBertError(f"{path}, line {number}: the file ends inside a tree. Is a bracket missing?")


def read_relations(path: Path) -> Iterator[Annotated]:
    """Read SemEval-2010 Task 8: a numbered sentence with two marked nominals, then a line with their relation."""
    lines = ((number, line.strip()) for number, line in enumerate(read_lines(path), start=1))
    entries = ((number, line) for number, line in lines if line and not line.startswith("Comment"))
    for number, line in entries:
        sentence, label = _SEMEVAL_SENTENCE.fullmatch(line), next(entries, (0, ""))[1]
        if not sentence or not _SEMEVAL_LABEL.fullmatch(label):
            raise VLGBertError(
                f'{path}, line {number}: expected 1 "... <e1>...</e1> ... <e2>...</e2> ...", and then its relation.'
            )
        parts = list(map(_words, sentence.groups()))
        boundaries = [sum(map(len, parts[:count])) for count in range(1, 6)]
        spans = tuple(
            checked_span(boundaries[index : index + 2], boundaries[-1], f"{path}, line {number}") for index in (0, 2)
        )
        yield Annotated([word for part in parts for word in part], [Target(spans, (label,))])


def _occurrences(words: list[str], phrase: str) -> list[Span]:
    """Return every span of the words that spells the phrase, ignoring case."""
    wanted = _words(f"{phrase.lower()} and")[:-1]  # At the end of a text, "Inc." would lose its full stop.
    lowered = [word.lower() for word in words]
    starts = [start for start in range(len(words)) if wanted and lowered[start : start + len(wanted)] == wanted]
    return [(start, start + len(wanted)) for start in starts]


def _first_apart_from(occurrences: list[Span], other: Span) -> Span:
    """Return the first occurrence that is not just the start of `other`, as "Bob" is of "Bob's brother", if any."""
    return min(occurrences, key=lambda span: span[0] == other[0] and span < other)


def read_pronouns(path: Path) -> Iterator[Annotated]:
    """Read Rahman and Ng's blocks of a sentence, a pronoun, two candidates and the answer, one target a candidate."""
    for has_text, group in groupby(enumerate(read_lines(path), start=1), lambda pair: bool(pair[1].strip())):
        if not has_text:
            continue
        numbers, lines = zip(*((number, line.strip()) for number, line in group), strict=True)
        candidates = [name.strip().lower() for name in lines[2].split(",")] if len(lines) == 4 else []
        words = _words(lines[0])
        occurrences = [_occurrences(words, phrase) for phrase in (*lines[1:2], *candidates)]
        if len(candidates) != 2 or lines[3].lower() not in candidates or not all(occurrences):
            raise VLGBertError(
                f"{path}, line {numbers[0]}: expected four lines: a sentence, a pronoun in it, "
                "two of its phrases separated by a comma, and the right one of those."
            )
        pronouns, first, second = occurrences
        spans = [_first_apart_from(first, second[0]), _first_apart_from(second, first[0])]
        pronoun = next((span for span in pronouns if span[0] >= max(end for _, end in spans)), pronouns[-1])
        labels = [str(int(name == lines[3].lower())) for name in candidates]
        yield Annotated(words, [Target((pronoun, span), (label,)) for span, label in zip(spans, labels, strict=True)])


def read_proto_roles(path: Path) -> dict[str, list[Annotated]]:
    """Read SPR2 by split, taking the sentences from the treebank files beside it. Pilot studies are left out.

    A property holds if the raters who found it applicable gave it 4 or more on average, as is usual in edge probing.
    """
    lines = enumerate(read_lines(path), start=1)
    header = next(lines, (1, ""))[1].strip().split("\t")
    ratings: dict[tuple, dict[tuple, dict[str, list[float]]]] = defaultdict(dict)
    for number, line in (pair for pair in lines if pair[1].strip()):
        try:
            row = dict(zip(header, line.strip().split("\t"), strict=True))
            is_pilot, split, sentence, verb, first, last, name, response, applies = map(
                row.__getitem__, _PROTO_ROLE_COLUMNS
            )
            treebank, position = sentence.split()
            spans = (int(verb), int(verb) + 1), (int(first), int(last) + 1)
            if is_pilot.lower() != "true" and response.lower() not in ("nan", "na", ""):
                by_property = ratings[split, treebank, int(position)].setdefault(spans, defaultdict(list))
                if applies == "yes":
                    by_property[name].append(float(response))
        except (KeyError, ValueError) as error:
            raise VLGBertError(
                f"{path}, line {number}: expected the columns {', '.join(_PROTO_ROLE_COLUMNS)}."
            ) from error

    treebanks = {name: _treebank_words(path, name) for name in {name for _, name, _ in ratings}}
    splits = defaultdict(list)
    for (split, name, position), pairs in sorted(ratings.items()):
        where = f"{path}, sentence {position} of {name}"
        if not 0 < position <= len(treebanks[name]):
            raise VLGBertError(f"{where}: that file has {len(treebanks[name]):,} sentences. SPR2 needs UD 1.2 to 1.4.")
        words = treebanks[name][position - 1]
        targets = [
            Target(
                tuple(checked_span(span, len(words), where) for span in spans),
                tuple(sorted(name for name, responses in properties.items() if mean(responses) >= _MIN_MEAN_RATING)),
            )
            for spans, properties in sorted(pairs.items())
        ]
        splits[split].append(Annotated(words, targets))
    return splits


def _treebank_words(ratings: Path, name: str) -> list[list[str]]:
    """Return the words of each sentence of the treebank file `name`, which must be beside the ratings."""
    plain = ratings.parent / Path(name).name
    for path in (plain, plain.with_name(f"{plain.name}.gz")):
        if path.is_file():
            return [list(map(html.unescape, block.words)) for block in read_blocks(path)]
    raise VLGBertError(f"{ratings} rates sentences of {name}. Put that file of UD English 1.2 to 1.4 beside it.")
