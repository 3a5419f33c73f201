"""Widen ImageNet's class names through WordNet into the table's words, nearest first."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from nltk.corpus.reader.wordnet import Synset

from vlgbert.grounding.senses import SenseChooser
from vlgbert.grounding.wordnet import ClassHierarchy, is_favoured, noun_synsets

# Beyond this, a word has only the broadest categories in common with any class.
MAX_HOPS = 7
# Landforms, substances and body parts wait this many hops longer than animals, plants, food and artefacts.
_UNFAVOURED_DELAY = 3


@dataclass(frozen=True)
class Word:
    text: str
    synset: Synset
    relation: str
    hops: int


def is_single_word(text: str) -> bool:
    """Whether BERT takes `text` for one pre-token. Only such a word can have a token id."""
    return text.isalpha()


def choose_words(hierarchy: ClassHierarchy, senses: SenseChooser, tokens: Collection[str], limit: int) -> list[Word]:
    """Up to `limit` single words, with the multi-word names that lie as near. Plurals among `tokens` count."""
    ranked = []
    for synset in filter(senses.is_groundable, noun_synsets()):
        hops, relation = hierarchy.origin(synset)
        cost = hops + _UNFAVOURED_DELAY * (hops > 0 and not is_favoured(synset))
        if cost > MAX_HOPS:
            continue
        for name in synset.lemma_names():
            if len(name) > 1 and (sense := senses.sense(name.lower())) and sense == synset:
                word = Word(name.replace("_", " "), synset, relation, hops)
                # Where the limit cuts a ring of equal cost, short words stay: they are the commoner ones.
                ranked.append(((cost, hops, len(name), name.lower(), name.swapcase()), word))

    plurals: dict[str, list[str]] = {}
    for token in sorted(tokens):
        if token.islower() and is_single_word(token) and (singular := senses.singular(token)):
            plurals.setdefault(singular, []).append(token)

    chosen: dict[str, Word] = {}
    single_words = 0
    for _, word in sorted(ranked, key=lambda pair: pair[0]):
        for form in (word.text, *plurals.get(word.text.lower(), ())):
            if single_words < limit and form.lower() not in chosen:
                chosen[form.lower()] = replace(word, text=form)
                single_words += is_single_word(form)
    return list(chosen.values())
