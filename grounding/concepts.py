"""What an explanation can show of each word, the senses that compete with it, and sentences that use them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nltk.corpus.reader.wordnet import Synset

from vlgbert.grounding.imagenet_classes import class_name
from vlgbert.grounding.senses import SenseChooser
from vlgbert.grounding.table import Example, LookupTable
from vlgbert.grounding.vocabulary import Word, is_single_word
from vlgbert.grounding.wordnet import ClassHierarchy
from vlgbert.tokenization_vlgbert import Concept, Rival

_LISTED = 5
_MOST_SENSES = 12  # Each costs an explanation one more sentence to encode.


@dataclass
class Vocabulary:
    """The table's words, and what WordNet says of their other senses."""

    words: list[Word]
    hierarchy: ClassHierarchy
    chooser: SenseChooser

    def usage(self, word: Word) -> dict[Synset, float]:
        return self.chooser.usage(word.text.lower().replace(" ", "_"))

    def physical_senses(self) -> list[Synset]:
        senses = {sense for word in self.words for sense in self.usage(word) if self.chooser.is_groundable(sense)}
        return sorted(senses | {word.synset for word in self.words})


def describe(table: LookupTable, vocabulary: Vocabulary, sources: dict[Synset, list[str]]) -> None:
    """Fill in the table's concepts, rivals and examples. `sources` has each physical sense's classes."""
    singles = [word for word in vocabulary.words if is_single_word(word.text)]
    senses = sorted({sense for word in singles for sense in (word.synset, *vocabulary.usage(word)) if sense in sources})
    rows = [table.row(word.text) for word in singles]
    shown = LookupTable([table.entries[row] for row in rows], table.raw[rows], table.vectors[rows], {}, {})
    names = [sense.name() for sense in senses]
    concepts: dict[Synset, Concept] = {}
    for sense, nearest in zip(senses, shown.nearest(names, list(map(table.sense_vector, names)), _LISTED), strict=True):
        hops, relation = vocabulary.hierarchy.origin(sense)
        concepts[sense] = {
            "synset": sense.name(),
            "definition": sense.definition(),
            "relation": relation,
            "hops": hops,
            "imagenet_classes": list(map(class_name, sources[sense][:_LISTED])),
            "neighbours": [word for word, _ in nearest],
        }
    for word in singles:
        text, usage = word.text.lower(), vocabulary.usage(word)
        others = sorted(set(usage) - {word.synset}, key=lambda sense: (-usage[sense], sense))[: _MOST_SENSES - 1]
        table.concepts[text] = concepts[word.synset]
        for sense in others:
            odds = float(f"{usage[sense] / usage.get(word.synset, 1):.2g}")
            rival = Rival(odds=odds, sense=concepts.get(sense) or sense.definition())
            table.rivals.setdefault(text, []).append({**rival, "is_verb": True} if sense.pos() == "v" else rival)
        table.examples += _examples(text, [word.synset, *filter(concepts.get, others)])


def _examples(word: str, senses: Sequence[Synset]) -> Iterator[Example]:
    """WordNet's sentences. Where a word has several looks, a sense without one gets its definition as a context."""
    for sense in senses:
        texts = [text for text in sense.examples() if re.search(rf"\b{word}\b", text)]
        for text in texts or [f"{word}, {sense.definition().partition(';')[0]}"] * (len(senses) > 1):
            yield Example(word=word, synset=sense.name(), text=text)
