"""Find adjective-noun bigrams and their sentences in a corpus (Yun, Sun and Pavlick, appendix B.3)."""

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
_ADJACENT_WORDS = re.compile(r"(?<![\w-])([^\W\d_]+) (?=([^\W\d_]+)(?![\w-]))")


class Thresholds(NamedTuple):
    """How often a bigram must occur, how many adjectives its noun must have, and how many of its sentences to keep."""

    min_count: int
    min_adjectives: int
    max_contexts: int


class Context(NamedTuple):
    """A sentence with an adjective-noun bigram. `noun_start` is the noun's character offset in it."""

    noun: str
    adjective: str
    sentence: str
    noun_start: int


@cache
def is_noun(word: str) -> bool:
    """Return whether WordNet's sense counts say that the word is usually a noun, unlike "is" or "red".

    Uses as a verb count for a third, because after an adjective a word such as "screws" is seldom the verb.
    """
    wordnet = load_wordnet()
    lemmas = {part: wordnet.lemmas(wordnet.morphy(word, part) or word, part) for part in "nvar"}
    uses = {part: sum(lemma.count() + 1 for lemma in lemmas[part]) for part in lemmas}
    # Without this, "in" would be an inch, and "its" the plural of "IT".
    is_abbreviation = len(wordnet.morphy(word, "n") or word) < 3
    return not is_abbreviation and uses["n"] > uses["a"] + uses["r"] + uses["v"] / 3


def mine_bigrams(files: Sequence[Path], adjectives_file: Path, thresholds: Thresholds) -> list[Context]:
    """Return the contexts of each frequent bigram whose noun occurs with enough adjectives. The result is cached."""
    adjectives = {word.lower() for line in read_lines(adjectives_file) for word in line.split()}
    file_digests = []
    for file in files:
        with file.open("rb") as stream:
            file_digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    path = cache_folder("bigrams", file_digests, sorted(adjectives), thresholds) / "contexts.json"
    with building(path.parent):
        if not path.exists():
            folders.write_json(path, _contexts(files, adjectives, thresholds))
    return [Context(*stored) for stored in folders.read_json(path)]


def _occurrences(files: Sequence[Path], adjectives: set[str]) -> Iterator[tuple[tuple[str, str], str, int]]:
    """Yield each word that follows one of the adjectives, as ((word, adjective), paragraph, the word's offset)."""
    for paragraph in (paragraph for file in files for paragraph in documents.file_paragraphs(file)):
        for match in _ADJACENT_WORDS.finditer(paragraph):
            if match[1].lower() in adjectives and match[2].islower():  # A capital marks a name: "old Testament".
                yield (match[2], match[1].lower()), paragraph, match.start(2)


def _contexts(files: Sequence[Path], adjectives: set[str], thresholds: Thresholds) -> list[Context]:
    """Count the bigrams in one pass over the files, and sample the sentences of the frequent ones in a second."""
    counts = Counter(bigram for bigram, _, _ in _occurrences(files, adjectives))
    frequent = [bigram for bigram, count in counts.items() if count >= thresholds.min_count and is_noun(bigram[0])]
    adjective_counts = Counter(noun for noun, _ in frequent)
    kept = {bigram for bigram in frequent if adjective_counts[bigram[0]] >= thresholds.min_adjectives}
    if not kept:
        most = max(adjective_counts.values(), default=0)
        raise VLGBertError(
            f"No noun occurs with {thresholds.min_adjectives} adjectives {thresholds.min_count} times each; "
            f"the most is {most}. Lower --min_adjectives or --min_bigram_count, or give more text."
        )
    generator = random.Random(0)
    occurrence: Counter[tuple[str, str]] = Counter()
    contexts = defaultdict(list)
    sampled = {
        bigram: set(generator.sample(range(counts[bigram]), min(counts[bigram], thresholds.max_contexts)))
        for bigram in sorted(kept)
    }
    for bigram, paragraph, start in _occurrences(files, adjectives):
        if occurrence[bigram] in sampled.get(bigram, ()):
            words = next(words for words in split_sentences(paragraph) if words[-1][1] > start)
            contexts[bigram].append(Context(*bigram, paragraph[words[0][0] : words[-1][1]], start - words[0][0]))
        occurrence[bigram] += 1
    # Drop repeated sentences, which could otherwise be in both the training and the test folds of the linear probe.
    return [context for bigram in sorted(contexts) for context in dict.fromkeys(contexts[bigram])]
