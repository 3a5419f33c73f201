"""How often a concept is shown for SemCor's tagged uses of the table's words, and how often it is the right one."""

import argparse
import gzip
import json
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import vlgbert
from benchmarks.common import DATA, once
from vlgbert.concepts_vlgbert import Occurrence, choose_concept, find_occurrence, sense_features
from vlgbert.grounding.ground import DEFAULT_VISION_MODEL, vision_source
from vlgbert.grounding.senses import SenseChooser
from vlgbert.grounding.sources import ClassVectors
from vlgbert.grounding.wordnet import ClassHierarchy, load_wordnet
from vlgbert.tokenization_vlgbert import WordSense

_USES_AT_A_TIME = 200


class Tagged(NamedTuple):
    word: str
    use: Occurrence | None
    synsets: set[str]


@cache
def sentences(half: str) -> list[dict[str, Any]]:
    with gzip.open(DATA / "semcor" / f"{half}.jsonl.gz") as lines:
        return list(map(json.loads, lines))


def tagged_uses(predictor: vlgbert.Predictor, half: str) -> Iterator[Tagged]:
    """Those whose key is in WordNet 3.0, in any part of speech."""
    wordnet, tokenizer = load_wordnet(), predictor.tokenizer
    known = {line.split()[0] for line in wordnet.raw("index.sense").splitlines()}
    for sentence in sentences(half):
        words = [word.replace("_", " ") for word in sentence["words"]]
        ends = np.cumsum([len(word) + 1 for word in words]).tolist()
        spans = [(end - len(word) - 1, end - 1) for word, end in zip(words, ends, strict=True)]
        for index, (word, keys) in enumerate(zip(words, sentence["sense_keys"], strict=True)):
            if word.lower() in tokenizer.concepts and (sense_keys := known.intersection((keys or "").split(";"))):
                synsets = {wordnet.lemma_from_key(key).synset().name() for key in sense_keys}
                yield Tagged(word.lower(), find_occurrence(tokenizer, " ".join(words), spans, index), synsets)


def without_counts_of(half: str, uses: list[Occurrence]) -> list[Occurrence]:
    """WordNet's sense counts come from SemCor. These are the odds as they would be without this half's."""
    chooser = SenseChooser(ClassHierarchy(ClassVectors.of(vision_source(DEFAULT_VISION_MODEL)).imagenet_ids))
    keys = Counter(
        key for sentence in sentences(half) for keys in sentence["sense_keys"] for key in (keys or "").split(";")
    )
    chooser._sense_counts = Counter(chooser._sense_counts) - keys

    def recounted(use: Occurrence) -> Occurrence:
        usage = {sense.definition(): weight for sense, weight in chooser.usage(use.word).items()}
        texts = [
            sense["sense"] if isinstance(sense["sense"], str) else sense["sense"]["definition"] for sense in use.senses
        ]
        odds = [usage.get(text, sense["odds"] * usage[texts[0]]) for text, sense in zip(texts, use.senses, strict=True)]
        senses = [WordSense(odds=new, sense=sense["sense"]) for new, sense in zip(odds, use.senses, strict=True)]
        return use._replace(senses=senses)

    return list(map(recounted, uses))


def measure(model: Path, half: str) -> dict[str, Any]:
    predictor = vlgbert.Predictor(model)
    tagged = list(tagged_uses(predictor, half))
    uses, truths = [word.use for word in tagged if word.use], [word.synsets for word in tagged if word.use]
    parts = (uses[start : start + _USES_AT_A_TIME] for start in range(0, len(uses), _USES_AT_A_TIME))
    evidence = [features for part in parts for features in sense_features(predictor.model, predictor.tokenizer, part)]
    usual = np.mean([predictor.tokenizer.concepts[word.word]["synset"] in word.synsets for word in tagged])
    result: dict[str, Any] = {"uses": len(tagged), "the usual sense, always": {"shown": 1, "right": usual}}
    for counts, given in (("all counts", uses), ("without this half's counts", without_counts_of(half, uses))):
        for use, features in zip(given, evidence, strict=True):
            features[:, 0] = features.new_tensor([rival["odds"] for rival in use.senses]).log()
        for name, kept in (("in context", [1, 1, 1]), ("odds alone", [1, 0, 0])):
            chosen = map(choose_concept, given, (features * features.new_tensor(kept) for features in evidence))
            right = [concept["synset"] in truth for concept, truth in zip(chosen, truths, strict=True) if concept]
            result[f"{name}, {counts}"] = {"shown": len(right) / len(tagged), "right": np.mean(right)}
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--half", choices=["dev", "test"], default="test")
    given = parser.parse_args()
    once(f"senses-{given.model.name}-{given.half}", partial(measure, given.model, given.half))
