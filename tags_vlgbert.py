"""What is told of each word beside its arc: tags, its lemma, and whether it starts a sentence. Free of torch."""

from collections.abc import Callable, Mapping, Sequence
from difflib import SequenceMatcher
from functools import lru_cache

import numpy as np

from .segmentation_vlgbert import follow_stops

FIELDS = ("upos", "xpos", "feats", "lemmas")
STARTS = "starts"
# An uncased encoder cannot see a capital, so each context of a start has a label of its own.
START_LABELS = ["inside", "plain", "capital", "plain after a stop", "capital after a stop"]
# Log-odds that the head only corrects, so that one which has learnt little splits much as the rules do.
_START_PRIORS = (0.0, -6.0, -4.0, 2.0, 3.0)
_CASES: dict[str, Callable[[str], str]] = {"lower": str.lower, "keep": str, "title": str.capitalize, "upper": str.upper}
PLAIN_SCRIPTS = ["lower\t\t\t\t", "keep\t\t\t\t"]
_PLAIN_PRIOR = 2.0
_LONGEST_EDITED = 64


def _casings(form: str) -> dict[str, str]:
    """Each distinct spelling, with the first way of casing that gives it."""
    found: dict[str, str] = {}
    for name, recase in _CASES.items():
        found.setdefault(recase(form), name)
    return found


@lru_cache(maxsize=2**16)
def edit_script(form: str, lemma: str) -> str:
    """A casing, the prefix to drop and to add, and the suffix to drop and to add, between tabs."""
    casings = _casings(form)
    if lemma in casings or len(form) > _LONGEST_EDITED:  # A long address is its own lemma.
        return f"{casings.get(lemma, 'lower')}\t\t\t\t"
    stems = {cased: SequenceMatcher(None, cased, lemma, autojunk=False).find_longest_match() for cased in casings}
    cased, (at, to, size) = max(stems.items(), key=lambda item: item[1].size)
    return "\t".join([casings[cased], cased[:at], lemma[:to], cased[at + size :], lemma[to + size :]])


def apply_script(form: str, script: str) -> str:
    case, old_prefix, prefix, old_suffix, suffix = script.split("\t")
    return prefix + _CASES[case](form).removeprefix(old_prefix).removesuffix(old_suffix) + suffix or form


def start_labels(words: Sequence[str]) -> list[int]:
    """For each word, its place in `START_LABELS` if it starts a sentence."""
    return [1 + word[:1].isupper() + 2 * stop for word, stop in zip(words, follow_stops(words), strict=True)]


class Tagset:
    """The columns of the `tags` head's logits: those of each field, in the order of the fields' names."""

    def __init__(self, labels: Mapping[str, list[str]]):
        self.labels, self.columns, self.size = labels, {}, 0
        for name in sorted(labels):
            self.columns[name] = slice(self.size, self.size + len(labels[name]))
            self.size += len(labels[name])
        # By casing and the suffix that a script drops, then by the prefix that it drops.
        self._scripts: dict[tuple[str, str], dict[str, list[int]]] = {}
        for index, script in enumerate(labels.get("lemmas", ())):
            case, old_prefix, _, old_suffix, _ = script.split("\t")
            self._scripts.setdefault((case, old_suffix), {}).setdefault(old_prefix, []).append(index)

    def _fitting_scripts(self, form: str) -> list[int]:
        fitting: list[int] = []
        for cased, case in _casings(form).items():
            for cut in range(max(0, len(cased) - _LONGEST_EDITED), len(cased) + 1):
                if by_prefix := self._scripts.get((case, cased[cut:])):
                    for end in range(min(cut, _LONGEST_EDITED) + 1):
                        fitting += by_prefix.get(cased[:end], ())
        return fitting

    def priors(self, words: Sequence[str]) -> np.ndarray:
        """What the spelling adds to the logits, in training too: minus infinity for a label that cannot apply."""
        priors = np.zeros((len(words), self.size), np.float32)
        if "lemmas" in self.columns:
            (scripts := priors[:, self.columns["lemmas"]]).fill(-np.inf)
            for row, word in zip(scripts, words, strict=True):
                row[self._fitting_scripts(word)] = 0
            scripts[:, : len(PLAIN_SCRIPTS)] += _PLAIN_PRIOR
        if STARTS in self.columns:
            is_open = np.eye(len(START_LABELS), dtype=bool)[start_labels(words)]
            is_open[:, 0] = True
            priors[:, self.columns[STARTS]] = np.where(is_open, _START_PRIORS, -np.inf)
        return priors

    def read(self, words: Sequence[str], logits: np.ndarray) -> dict[str, list[str]]:
        """Each word's value of each of the `FIELDS` that were learnt."""
        scores = logits + self.priors(words)
        found = {
            name: [self.labels[name][index] for index in scores[:, self.columns[name]].argmax(axis=1)]
            for name in FIELDS
            if name in self.columns
        }
        if "lemmas" in found:
            found["lemmas"] = list(map(apply_script, words, found["lemmas"]))
        return found

    def start_odds(self, words: Sequence[str], logits: np.ndarray) -> np.ndarray:
        """Each word's log-odds of starting a sentence."""
        scores, labels = logits[:, self.columns[STARTS]] + _START_PRIORS, start_labels(words)
        return scores[range(len(words)), labels] - scores[:, 0]
