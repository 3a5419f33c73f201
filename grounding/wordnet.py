"""WordNet 3.0 through NLTK, and the part of its hierarchy that ImageNet's classes reach."""

import re
import warnings
from collections import defaultdict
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
FAVOURED_KINDS = frozenset({"noun.animal", "noun.plant", "noun.food", "noun.artifact"})
_OTHER_PHYSICAL_KINDS = frozenset({"noun.object", "noun.substance", "noun.body"})
# WordNet files these under "noun.Tops", beside abstractions such as "entity".
_PHYSICAL_TOPS = frozenset({"animal.n.01", "plant.n.02", "food.n.01"})


@cache
def load_wordnet() -> WordNetCorpusReader:
    class EnglishWordNet(WordNetCorpusReader):
        def map_wn(self, version: str = "wordnet") -> None:
            """Other languages are never read, so spare the seconds that mapping to them takes."""

    for resource in ("corpora/wordnet", "corpora/wordnet.zip/wordnet/"):
        try:
            root = nltk.data.find(resource)
        except LookupError:
            continue
        with warnings.catch_warnings(action="ignore"):
            return EnglishWordNet(root, None)
    raise VLGBertError(WORDNET_HELP)


def synset_of(imagenet_id: str) -> Synset:
    return load_wordnet().synset_from_pos_and_offset("n", int(imagenet_id[1:]))


@cache
def noun_synsets() -> list[Synset]:
    """Every noun synset. Reading by offset fills NLTK's cache, so later look-ups parse nothing again."""
    wordnet = load_wordnet()
    offsets = re.findall(r"^\d{8}", wordnet.raw("data.noun"), flags=re.MULTILINE)
    return [wordnet.synset_from_pos_and_offset("n", int(offset)) for offset in offsets]


@cache
def ancestors(synset: Synset) -> dict[Synset, int]:
    """`synset` and everything above it, each with the length of the shortest path up."""
    found = {synset: 0}
    for parent in sorted(synset.hypernyms()):
        for ancestor, distance in ancestors(parent).items():
            found[ancestor] = min(distance + 1, found.get(ancestor, distance + 1))
    return found


def is_favoured(synset: Synset) -> bool:
    return synset.lexname() in FAVOURED_KINDS or synset.name() in _PHYSICAL_TOPS


def is_physical(synset: Synset) -> bool:
    """A kind of thing that can be seen. Named individuals (the Alamo, the Danube) are not kinds."""
    if synset.instance_hypernyms() or not (is_favoured(synset) or synset.lexname() in _OTHER_PHYSICAL_KINDS):
        return False
    return any(ancestor.name() == "physical_entity.n.01" for ancestor in ancestors(synset))


class ClassHierarchy:
    """Path distances from any noun synset to a vision model's classes: up to a common ancestor, then down."""

    def __init__(self, imagenet_ids: Sequence[str]):
        self.classes = [synset_of(imagenet_id) for imagenet_id in imagenet_ids]
        below = defaultdict(list)
        for index, synset in enumerate(self.classes):
            for ancestor, distance in ancestors(synset).items():
                below[ancestor].append((index, distance))
        # For each synset with classes under it: their indices, and how far down each lies.
        self.below = {ancestor: np.array(pairs).T for ancestor, pairs in below.items()}
        self._nearest_below = {ancestor: int(pairs[1].min()) for ancestor, pairs in self.below.items()}

    def origin(self, synset: Synset) -> tuple[int, str]:
        """The hops to the nearest class, and what `synset` is to that class."""
        hops, up = min(
            (up + self._nearest_below[ancestor], up)
            for ancestor, up in ancestors(synset).items()
            if ancestor in self._nearest_below
        )
        return hops, "synonym" if not hops else "hypernym" if not up else "hyponym" if up == hops else "cousin"
