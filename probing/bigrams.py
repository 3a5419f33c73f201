"""Mine a corpus for adjective-noun bigrams and their sentences (appendix B.3)."""

import hashlib
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from vlgbert.corpora import documents
from vlgbert.corpora.files import read_lines
from vlgbert.errors import VLGBertError
from vlgbert.grounding.wordnet import load_wordnet
from vlgbert.hub import folders
from vlgbert.hub.cache import building, cache_folder
from vlgbert.segmentation_vlgbert import split_sentences

# Two words with one space between them. Neither is part of a hyphenated compound.
_NEIGHBOURS = re.compile(r"(?<![\w-])([^\W\d_]+) (?=([^\W\d_]+)(?![\w-]))")


class Thresholds(NamedTuple):
    min_count: int
    min_adjectives: int
    max_contexts: int


class Context(NamedTuple):
    noun: str
    adjective: str
    sentence: str
    noun_start: int


@cache
def is_noun(word: str) -> bool:
    """By WordNet's sense counts, which leave out "is" and "red". After an adjective, "screws" is seldom the verb."""
    wordnet = load_wordnet()
    lemmas = {part: wordnet.lemmas(wordnet.morphy(word, part) or word, part) for part in "nvar"}
    uses = {part: sum(lemma.count() + 1 for lemma in own) for part, own in lemmas.items()}
    is_abbreviation = len(wordnet.morphy(word, "n") or word) < 3  # Or "in" would be an inch, and "its" a plural.
    return not is_abbreviation and uses["n"] > uses["a"] + uses["r"] + uses["v"] / 3


def mine_bigrams(files: Sequence[Path], adjectives_file: Path, thresholds: Thresholds) -> list[Context]:
    """The contexts of every frequent bigram whose noun takes enough of the adjectives. Mined once, and cached."""
    adjectives = {word.lower() for line in read_lines(adjectives_file) for word in line.split()}
    contents = []
    for file in files:
        with file.open("rb") as stream:
            contents.append(hashlib.file_digest(stream, "sha256").hexdigest())
    path = cache_folder("bigrams", contents, sorted(adjectives), thresholds) / "contexts.json"
    with building(path.parent):
        if not path.exists():
            folders.write_json(path, _contexts(files, adjectives, thresholds))
    return [Context(*stored) for stored in folders.read_json(path)]


def _occurrences(files: Sequence[Path], adjectives: set[str]) -> Iterator[tuple[tuple[str, str], str, int]]:
    for paragraph in (paragraph for file in files for paragraph in documents.file_paragraphs(file)):
        for match in _NEIGHBOURS.finditer(paragraph):
            if match[1].lower() in adjectives and match[2].islower():  # A capital marks a name: "old Testament".
                yield (match[2], match[1].lower()), paragraph, match.start(2)


def _contexts(files: Sequence[Path], adjectives: set[str], thresholds: Thresholds) -> list[Context]:
    counts = Counter(bigram for bigram, _, _ in _occurrences(files, adjectives))
    frequent = [bigram for bigram, count in counts.items() if count >= thresholds.min_count and is_noun(bigram[0])]
    takes = Counter(noun for noun, _ in frequent)
    kept = {bigram for bigram in frequent if takes[bigram[0]] >= thresholds.min_adjectives}
    if not kept:
        raise VLGBertError(
            f"No noun takes {thresholds.min_adjectives} adjectives {thresholds.min_count} times each; the most is "
            f"{max(takes.values(), default=0)}. Lower --min_adjectives or --min_bigram_count, or give more text."
        )
    generator = random.Random(0)
    seen: Counter[tuple[str, str]] = Counter()
    drawn = defaultdict(list)
    wanted = {b: set(generator.sample(range(counts[b]), min(counts[b], thresholds.max_contexts))) for b in sorted(kept)}
    for bigram, paragraph, start in _occurrences(files, adjectives):
        if seen[bigram] in wanted.get(bigram, ()):
            words = next(words for words in split_sentences(paragraph) if words[-1][1] > start)
            drawn[bigram].append(Context(*bigram, paragraph[words[0][0] : words[-1][1]], start - words[0][0]))
        seen[bigram] += 1
    # A sentence that a corpus repeats would otherwise stand on both sides of the linear probe's folds.
    return [context for bigram in sorted(drawn) for context in dict.fromkeys(drawn[bigram])]
