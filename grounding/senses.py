"""Decide from WordNet's own data whether a word usually means a physical thing, and which."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property

from nltk.corpus.reader.wordnet import Lemma, Synset

from vlgbert.grounding.wordnet import ClassHierarchy, is_physical, load_wordnet, noun_synsets

# Each use of a word is evidence, on the scale of WordNet's sense counts.
_VERB_FORM_SHARE = 0.25  # A verb's count covers all its forms; only one of them is spelt like the noun.
_GIVEN_NAME = 3.0
_OTHER_NAME = 0.5
_CLASS_NAME = 3.0
_UNTAGGED_USE = 0.5


class SenseChooser:
    """Weighs a word's physical senses against all its other uses: abstract, verbal, and as a name."""

    def __init__(self, hierarchy: ClassHierarchy):
        self._wordnet = load_wordnet()
        self._classes = set(hierarchy.classes)
        self.sense, self.usage = cache(self._sense), cache(self._usage)

    def is_groundable(self, synset: Synset) -> bool:
        return synset in self._classes or is_physical(synset)

    def _sense(self, word: str) -> Synset | None:
        """The synset for lower-case `word`, or None where its usual sense is not physical."""
        physical, other = self._weigh_noun(word)
        if not physical or sum(physical.values()) <= other + self._other_uses(word):
            return None
        return max(physical, key=physical.__getitem__)

    def singular(self, word: str) -> str | None:
        """The grounded noun whose plural `word` usually is."""
        if self._wordnet.lemmas(word, "n"):
            return None
        for lemma in self._wordnet._morphy(word, "n"):
            if self.sense(lemma) and sum(self._weigh_noun(lemma)[0].values()) > self._other_uses(word):
                return lemma
        return None

    def _usage(self, word: str) -> dict[Synset, float]:
        """Every sense that lower-case `word` can have, in any part of speech, with the evidence for it."""
        weights: dict[Synset, float] = {}
        for base in self._wordnet._morphy(word, "n"):
            for lemma, weight in self._noun_weights(base):
                weights.setdefault(lemma.synset(), weight + self._class_bonus(lemma))
        for part, share in (("v", _VERB_FORM_SHARE), ("a", 1), ("r", 1)):
            for base in self._wordnet._morphy(word, part):
                for rank, lemma in enumerate(self._wordnet.lemmas(base, part), start=1):
                    weights.setdefault(lemma.synset(), share * (self._count(lemma) + _UNTAGGED_USE / rank))
        return weights

    def _noun_weights(self, word: str) -> Iterator[tuple[Lemma, float]]:
        rank = 0
        for lemma in self._wordnet.lemmas(word, "n"):
            synset = lemma.synset()
            if synset.instance_hypernyms():
                yield lemma, self._count(lemma) + _OTHER_NAME
                continue
            # Most senses were never tagged. The usual one then tends to come early, to have this word
            # as its first name, and to have kinds of its own: the reptile "turtle", not the turtleneck.
            rank += 1
            prior = (1 + math.log1p(len(synset.hyponyms()))) / rank
            yield lemma, self._count(lemma) + prior * (1 if lemma == synset.lemmas()[0] else 0.5)

    def _class_bonus(self, lemma: Lemma) -> float:
        return _CLASS_NAME * (lemma == lemma.synset().lemmas()[0] and lemma.synset() in self._classes)

    def _weigh_noun(self, word: str) -> tuple[dict[Synset, float], float]:
        physical: dict[Synset, float] = {}
        other = 0.0
        for lemma, weight in self._noun_weights(word):
            synset, is_acronym = lemma.synset(), lemma.name().isupper() and not self._count(lemma)
            if is_acronym or synset.instance_hypernyms() or not self.is_groundable(synset):
                other += weight
            else:
                physical[synset] = weight + self._class_bonus(lemma)
        return physical, other

    def _other_uses(self, word: str) -> float:
        """Evidence that `word` is a verb, an adjective, an adverb, a person's name or a function word."""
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
        # An untagged verb is mostly made from the noun ("to skewer"); an untagged adjective is a rival to it.
        modifiers = counts["a"] + counts["r"]
        evidence = _VERB_FORM_SHARE * sum(counts["v"]) + sum(modifiers) + bool(modifiers)
        return evidence + _GIVEN_NAME * self._given_names[word]

    def _count(self, lemma: Lemma) -> int:
        return self._sense_counts.get(lemma.key(), 0)

    @cached_property
    def _sense_counts(self) -> dict[str, int]:
        # `Lemma.count` searches this file anew on each call.
        rows = (line.split() for line in self._wordnet.raw("cntlist.rev").splitlines())
        return {key: int(count) for key, _, count in rows}

    @cached_property
    def _uses_in_examples(self) -> Counter[str]:
        text = "\n".join(self._wordnet.raw(f"data.{part}") for part in ("noun", "verb", "adj", "adv"))
        return Counter(re.findall(r"[a-z]+", " ".join(re.findall(r'"([^"\n]*)"', text)).lower()))

    @cached_property
    def _given_names(self) -> Counter[str]:
        people = (synset for synset in noun_synsets() if synset.lexname() == "noun.person")
        return Counter(
            name
            for person in people
            if person.instance_hypernyms()
            for name in {full.split("_")[0].lower() for full in person.lemma_names() if "_" in full}
        )
