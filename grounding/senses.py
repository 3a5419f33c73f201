"""Decide from WordNet's own data whether a word usually means a physical thing, and in which sense."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property

from nltk.corpus.reader.wordnet import Lemma, Synset

from vlgbert.grounding.imagenet_classes import is_in_imagenet_1k
from vlgbert.grounding.wordnet import ClassHierarchy, is_physical, load_wordnet, noun_synsets

# The weight of each kind of evidence for a sense. One tagged use in WordNet's sense counts weighs 1.
_VERB_FORM_SHARE = 0.25  # A verb's count covers all its forms, and only one of them is spelt like the noun.
_FIRST_NAME_WEIGHT = 3.0  # For each person in WordNet who has the word as a first name.
_PROPER_NOUN_WEIGHT = 0.5  # For a named individual, such as a place.
_CLASS_NAME_WEIGHT = 3.0  # For being the first name of a class of ImageNet-1k.
_OTHER_CLASS_NAME_WEIGHT = 1.0  # The same for ImageNet-21k, which has a class for nearly every physical sense.
_NON_NOUN_PRIOR = 0.5  # The prior of a verb's, an adjective's or an adverb's first sense.


class SenseChooser:
    """Weighs a word's physical senses against all its other uses: as an abstract noun, a verb, a modifier or a name."""

    def __init__(self, hierarchy: ClassHierarchy):
        self._wordnet = load_wordnet()
        self._classes = set(hierarchy.classes)
        self.usual_sense, self.usage = cache(self._usual_sense), cache(self._usage)

    def is_groundable(self, synset: Synset) -> bool:
        """Return whether a synset is an ImageNet class or another kind of physical thing."""
        return synset in self._classes or is_physical(synset)

    def _usual_sense(self, word: str) -> Synset | None:
        """Return the usual sense of a lower-case word, or None if the word does not usually mean a physical thing."""
        physical, other = self._noun_evidence(word)
        if not physical or sum(physical.values()) <= other + self._other_evidence(word):
            return None
        return max(physical, key=physical.__getitem__)

    def singular(self, word: str) -> str | None:
        """Return the singular of `word` if it is usually the plural of a physical noun, and otherwise None."""
        if self._wordnet.lemmas(word, "n"):
            return None
        for lemma in self._wordnet._morphy(word, "n"):
            if self.usual_sense(lemma) and sum(self._noun_evidence(lemma)[0].values()) > self._other_evidence(word):
                return lemma
        return None

    def _usage(self, word: str) -> dict[Synset, float]:
        """Return every sense of a lower-case word, in any part of speech, with the weight of the evidence for it."""
        weights: dict[Synset, float] = {}
        for base in self._wordnet._morphy(word, "n"):
            for lemma, weight in self._noun_weights(base):
                weights.setdefault(lemma.synset(), weight + self._class_bonus(lemma))
        for part, share in (("v", _VERB_FORM_SHARE), ("a", 1), ("r", 1)):
            for base in self._wordnet._morphy(word, part):
                for rank, lemma in enumerate(self._wordnet.lemmas(base, part), start=1):
                    weights.setdefault(lemma.synset(), share * (self._count(lemma) + _NON_NOUN_PRIOR / rank))
        return weights

    def _noun_weights(self, word: str) -> Iterator[tuple[Lemma, float]]:
        """Yield each noun sense of the word with its weight: its count in WordNet plus a prior."""
        rank = 0
        for lemma in self._wordnet.lemmas(word, "n"):
            synset = lemma.synset()
            if synset.instance_hypernyms():
                yield lemma, self._count(lemma) + _PROPER_NOUN_WEIGHT
                continue
            # Most senses have no count. The usual one then tends to be listed early, to have this word as its
            # first lemma, and to have hyponyms. That makes "turtle" the reptile, and not the turtleneck.
            rank += 1
            prior = (1 + math.log1p(len(synset.hyponyms()))) / rank
            yield lemma, self._count(lemma) + prior * (1 if lemma == synset.lemmas()[0] else 0.5)

    def _class_bonus(self, lemma: Lemma) -> float:
        synset = lemma.synset()
        if lemma != synset.lemmas()[0] or synset not in self._classes:
            return 0.0
        return _CLASS_NAME_WEIGHT if is_in_imagenet_1k(f"n{synset.offset():08}") else _OTHER_CLASS_NAME_WEIGHT

    def _noun_evidence(self, word: str) -> tuple[dict[Synset, float], float]:
        """Return the weight of each of the word's physical noun senses, and the total of its other noun senses."""
        physical: dict[Synset, float] = {}
        other = 0.0
        for lemma, weight in self._noun_weights(word):
            synset, is_acronym = lemma.synset(), lemma.name().isupper() and not self._count(lemma)
            if is_acronym or synset.instance_hypernyms() or not self.is_groundable(synset):
                other += weight
            else:
                physical[synset] = weight + self._class_bonus(lemma)
        return physical, other

    def _other_evidence(self, word: str) -> float:
        """Return the evidence that the word is a verb, an adjective, an adverb, a first name or a function word."""
        counts = {
            part: [
                self._count(lemma)
                for base in self._wordnet._morphy(word, part)
                for lemma in self._wordnet.lemmas(base, part)
            ]
            for part in "nvar"
        }
        # WordNet has no entries for "can" the auxiliary or "or" the conjunction, but its examples are full of them.
        if self._uses_in_examples[word] > 25 + 10 * sum(map(sum, counts.values())):
            return float("inf")
        # A verb with no count usually derives from the noun ("to skewer"). A modifier with none still counts once.
        modifiers = counts["a"] + counts["r"]
        evidence = _VERB_FORM_SHARE * sum(counts["v"]) + sum(modifiers) + bool(modifiers)
        return evidence + _FIRST_NAME_WEIGHT * self._first_names[word]

    def _count(self, lemma: Lemma) -> int:
        return self._sense_counts.get(lemma.key(), 0)

    @cached_property
    def _sense_counts(self) -> dict[str, int]:
        """Return how often each sense is tagged, by its key. NLTK's `Lemma.count` searches the file on each call."""
        rows = (line.split() for line in self._wordnet.raw("cntlist.rev").splitlines())
        return {key: int(count) for key, _, count in rows}

    @cached_property
    def _uses_in_examples(self) -> Counter[str]:
        """Return how often each word occurs in WordNet's example sentences."""
        text = "\n".join(self._wordnet.raw(f"data.{part}") for part in ("noun", "verb", "adj", "adv"))
        return Counter(re.findall(r"[a-z]+", " ".join(re.findall(r'"([^"\n]*)"', text)).lower()))

    @cached_property
    def _first_names(self) -> Counter[str]:
        """Return how many of WordNet's people have each first name."""
        people = (synset for synset in noun_synsets() if synset.lexname() == "noun.person")
        return Counter(
            name
            for person in people
            if person.instance_hypernyms()
            for name in {full.split("_")[0].lower() for full in person.lemma_names() if "_" in full}
        )
