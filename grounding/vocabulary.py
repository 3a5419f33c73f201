"""Choose the table's words: the physical nouns that are nearest to ImageNet's classes in WordNet."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from nltk.corpus.reader.wordnet import Synset

from vlgbert.grounding.senses import SenseChooser
from vlgbert.grounding.wordnet import ClassHierarchy, is_preferred_kind, noun_synsets, word_counts

# Beyond this many WordNet links, a word has only the broadest categories in common with any class.
MAX_HOPS = 7
# Landforms, substances and body parts count as this many links further away than animals, plants, food and artefacts.
_EXTRA_HOPS = 3


@dataclass(frozen=True)
class Word:
    """A word with its usual sense, that sense's relation to the nearest class, and the WordNet links between them."""

    text: str
    synset: Synset
    relation: str
    hops: int


def is_single_word(text: str) -> bool:
    """Return whether BERT's pre-tokenizer keeps the text as one word. Only such a word can have a token id."""
    return text.isalpha()


def _rarity(name: str, synset: Synset, tokens: Collection[str]) -> float:
    """Return how many WordNet links further away a name counts as. It is negative for a common word."""
    return (name != synset.lemma_names()[0]) - 2 * (name in tokens) - math.log2(1 + word_counts()[name.lower()])


def choose_words(
    hierarchy: ClassHierarchy, senses: SenseChooser, tokens: Collection[str], limit: int, prefers_common: bool
) -> list[Word]:
    """Return up to `limit` single words, nearest to a class first, and the multi-word names that are as near.

    A word's plural is included, and counts towards the limit, if it is one of `tokens`.

    Args:
        prefers_common: Let a common word count as nearer. ImageNet-21k's own names alone would fill the limit.
    """
    ranked = []
    for synset in filter(senses.is_groundable, noun_synsets()):
        hops, relation = hierarchy.nearest_class(synset)
        distance = hops + _EXTRA_HOPS * (hops > 0 and not is_preferred_kind(synset))
        if distance > MAX_HOPS:
            continue
        for name in synset.lemma_names():
            if len(name) > 1 and (sense := senses.usual_sense(name.lower())) and sense == synset:
                word = Word(name.replace("_", " "), synset, relation, hops)
                rank = distance + (_rarity(name, synset, tokens) if prefers_common else 0)
                # Among words of the same rank, short ones come first, because they are more common.
                ranked.append(((rank, hops, len(name), name.lower(), name.swapcase()), word))

    plurals: dict[str, list[str]] = {}
    for token in sorted(tokens):
        if token.islower() and is_single_word(token) and (singular := senses.singular(token)):
            plurals.setdefault(singular, []).append(token)

    chosen: dict[str, Word] = {}
    single_word_count = 0
    for _, word in sorted(ranked, key=lambda pair: pair[0]):
        for form in (word.text, *plurals.get(word.text.lower(), ())):
            if single_word_count < limit and form.lower() not in chosen:
                chosen[form.lower()] = replace(word, text=form)
                single_word_count += is_single_word(form)
    return list(chosen.values())
