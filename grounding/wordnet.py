"""Load WordNet 3.0 through NLTK, and measure distances to ImageNet's classes in its hierarchy."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

import nltk
import numpy as np
from nltk.corpus.reader.wordnet import Synset, WordNetCorpusReader

from vlgbert.errors import VLGBertError

WORDNET_HELP = (
    "WordNet is not installed. Run `vlgbert setup` or `python -m nltk.downloader wordnet`. Where that download "
    "is blocked, `vlgbert setup` copies it from conda-forge (nltk_data) or Debian (wordnet-base, wordnet-sense-index)."
)
_PREFERRED_KINDS = frozenset({"noun.animal", "noun.plant", "noun.food", "noun.artifact"})
_OTHER_PHYSICAL_KINDS = frozenset({"noun.object", "noun.substance", "noun.body"})
# WordNet files these under "noun.Tops", beside abstractions such as "entity".
_PHYSICAL_TOPS = frozenset({"animal.n.01", "plant.n.02", "food.n.01"})


@cache
def load_wordnet() -> WordNetCorpusReader:
    """Return the English WordNet from NLTK's data folders, or raise an error that says how to install it."""

    class EnglishWordNet(WordNetCorpusReader):
        def map_wn(self, version: str = "wordnet") -> None:
            """Skip the mapping to other languages, which takes seconds and is never used."""

    for resource in ("corpora/wordnet", "corpora/wordnet.zip/wordnet/"):
        try:
            root = nltk.data.find(resource)
        except LookupError:
            continue
        with warnings.catch_warnings(action="ignore"):
            return EnglishWordNet(root, None)
    raise VLGBertError(WORDNET_HELP)


def synset_of(imagenet_id: str) -> Synset:
    """Return the synset of an ImageNet id, such as `n01443537`."""
    return load_wordnet().synset_from_pos_and_offset("n", int(imagenet_id[1:]))


@cache
def noun_synsets() -> list[Synset]:
    """Return every noun synset. Reading them by offset fills NLTK's cache, so that none is parsed twice."""
    wordnet = load_wordnet()
    offsets = re.findall(r"^\d{8}", wordnet.raw("data.noun"), flags=re.MULTILINE)
    return [wordnet.synset_from_pos_and_offset("n", int(offset)) for offset in offsets]


@cache
def word_counts() -> Counter[str]:
    """Return how often each lower-case word occurs in WordNet's definitions and examples."""
    text = "\n".join(load_wordnet().raw(f"data.{part}") for part in ("noun", "verb", "adj", "adv"))
    return Counter(re.findall(r"[a-z]+", " ".join(re.findall(r"\|(.*)", text))))


@cache
def ancestors(synset: Synset) -> dict[Synset, int]:
    """Return the synset and all its direct and indirect hypernyms, each with the length of the shortest path to it."""
    distances = {synset: 0}
    for parent in sorted(synset.hypernyms()):
        for ancestor, distance in ancestors(parent).items():
            distances[ancestor] = min(distance + 1, distances.get(ancestor, distance + 1))
    return distances


def is_preferred_kind(synset: Synset) -> bool:
    """Return whether the synset is an animal, a plant, a food or an artefact."""
    return synset.lexname() in _PREFERRED_KINDS or synset.name() in _PHYSICAL_TOPS


def is_physical(synset: Synset) -> bool:
    """Return whether the synset is a kind of visible thing. Named individuals (the Alamo, the Danube) are not kinds."""
    if synset.instance_hypernyms() or not (is_preferred_kind(synset) or synset.lexname() in _OTHER_PHYSICAL_KINDS):
        return False
    return any(ancestor.name() == "physical_entity.n.01" for ancestor in ancestors(synset))


class ClassHierarchy:
    """Measures the path from any noun synset to a vision model's classes: up to a common ancestor, and then down."""

    def __init__(self, imagenet_ids: Sequence[str]):
        self.classes = [synset_of(imagenet_id) for imagenet_id in imagenet_ids]
        below = defaultdict(list)
        for index, synset in enumerate(self.classes):
            for ancestor, distance in ancestors(synset).items():
                below[ancestor].append((index, distance))
        # For each synset with classes below it, two rows: the classes' indices, and their distances from it.
        self.classes_below = {ancestor: np.array(pairs).T for ancestor, pairs in below.items()}
        self._nearest_below = {ancestor: int(pairs[1].min()) for ancestor, pairs in self.classes_below.items()}

    def nearest_class(self, synset: Synset) -> tuple[int, str]:
        """Return the number of WordNet links to the nearest class, and the synset's relation to that class."""
        hops, hops_up = min(
            (distance + self._nearest_below[ancestor], distance)
            for ancestor, distance in ancestors(synset).items()
            if ancestor in self._nearest_below
        )
        if hops == 0:
            return hops, "synonym"
        if hops_up == 0:
            return hops, "hypernym"
        return hops, "hyponym" if hops_up == hops else "cousin"
