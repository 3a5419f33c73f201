"""Describe each word's senses and their example sentences, so that explanations can show them as concepts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nltk.corpus.reader.wordnet import Synset

from vlgbert.grounding.imagenet_classes import class_name
from vlgbert.grounding.senses import SenseChooser
from vlgbert.grounding.table import Example, LookupTable
from vlgbert.grounding.vocabulary import Word, is_single_word
from vlgbert.grounding.wordnet import ClassHierarchy
from vlgbert.tokenization_vlgbert import Concept, WordSense

_MAX_LISTED = 5  # How many neighbours, and how many ImageNet classes, a concept lists.
_MAX_SENSES = 12  # An explanation encodes one more sentence for each sense of a word.


@dataclass
class Vocabulary:
    """The table's words, with access to all their senses in WordNet."""

    words: list[Word]
    hierarchy: ClassHierarchy
    chooser: SenseChooser

    def usage(self, word: Word) -> dict[Synset, float]:
        """Return every sense of the word, weighted by how often it is used."""
        return self.chooser.usage(word.text.lower().replace(" ", "_"))

    def physical_senses(self) -> list[Synset]:
        """Return all the senses of the words that get a visual vector, in sorted order."""
        senses = {sense for word in self.words for sense in self.usage(word) if self.chooser.is_groundable(sense)}
        return sorted(senses | {word.synset for word in self.words})


def add_concepts(
    table: LookupTable, vocabulary: Vocabulary, source_classes: dict[Synset, list[str]], shows_cousins: bool
) -> None:
    """Fill in the table's `concepts` (each word's usual sense), `rivals` (its other senses) and `examples`.

    Args:
        source_classes: For each physical sense, the ids of the ImageNet classes that its vector came from.
        shows_cousins: Whether a sense that is neither above nor below any class lists classes and neighbours. They
            are often unrelated, as toilet tissue is to a card, but most of the paper's table has no others.
    """
    words = [word for word in vocabulary.words if is_single_word(word.text)]
    senses = {sense for word in words for sense in (word.synset, *vocabulary.usage(word)) if sense in source_classes}
    rows = [table.row(word.text) for word in words]
    single_word_table = LookupTable([table.entries[row] for row in rows], table.raw[rows], table.vectors[rows], {}, {})
    names = [sense.name() for sense in sorted(senses)]
    neighbours = single_word_table.nearest(names, list(map(table.sense_vector, names)), _MAX_LISTED)
    concepts: dict[Synset, Concept] = {}
    for sense, nearest in zip(sorted(senses), neighbours, strict=True):
        hops, relation = vocabulary.hierarchy.nearest_class(sense)
        listed = _MAX_LISTED if shows_cousins or relation != "cousin" else 0
        concepts[sense] = {
            "synset": sense.name(),
            "definition": sense.definition(),
            "relation": relation,
            "hops": hops,
            "imagenet_classes": list(map(class_name, source_classes[sense][:listed])),
            "neighbours": [word for word, _ in nearest[:listed]],
        }
    for word in words:
        text, usage = word.text.lower(), vocabulary.usage(word)
        other_senses = sorted(set(usage) - {word.synset}, key=lambda sense: (-usage[sense], sense))[: _MAX_SENSES - 1]
        table.concepts[text] = concepts[word.synset]
        for sense in other_senses:
            odds = float(f"{usage[sense] / usage.get(word.synset, 1):.2g}")
            rival = WordSense(odds=odds, sense=concepts.get(sense) or sense.definition())
            table.rivals.setdefault(text, []).append({**rival, "is_verb": True} if sense.pos() == "v" else rival)
        table.examples += _examples(text, [word.synset, *filter(concepts.get, other_senses)])


def _examples(word: str, senses: Sequence[Synset]) -> Iterator[Example]:
    """Yield WordNet's example sentences that use the word in each of these senses.

    If the word has several physical senses, one that has no example gets its definition as a context.
    """
    for sense in senses:
        texts = [text for text in sense.examples() if re.search(rf"\b{word}\b", text)]
        if not texts and len(senses) > 1:
            texts = [f"{word}, {sense.definition().partition(';')[0]}"]
        for text in texts:
            yield Example(word=word, synset=sense.name(), text=text)
