"""Flickr8k's captions find their pictures, and Caltech-101's pictures are named from a list of its classes."""

from typing import Any

import numpy as np

import vlgbert
from benchmarks.common import DATA, EWT, RUNS, once, trained
from vlgbert.multimodal.matching import Matcher
from vlgbert.multimodal.pair_reader import PairReader

FLICKR = DATA / "paired/flickr8k"
PAIRED = RUNS / "flickr8k"


def with_no_pairs() -> Matcher:
    trained("pretrain", RUNS / "laptop", "--recipe", "laptop", *EWT)
    return Matcher(vlgbert.Predictor(RUNS / "laptop"))


def recall(matcher: Matcher, split: str = "test") -> dict[str, float]:
    """Each of the 5,000 captions ranks the 1,000 pictures."""
    pairs, pictures = zip(*matcher.pictures(PairReader(split).read(FLICKR)), strict=True)
    owners = [number for number, pair in enumerate(pairs) for _ in pair.texts]
    scores = matcher.texts([text for pair in pairs for text in pair.texts]) @ np.array(pictures).T
    ranks = (scores >= scores[range(len(owners)), owners][:, None]).sum(axis=1)
    return {f"recall_at_{k}": float((ranks <= k).mean()) for k in (1, 5, 10)}


def naming(matcher: Matcher) -> dict[str, Any]:
    """The design of `Matcher` was chosen on the even rows."""
    rows = PairReader(caption_column="label").read(DATA / "caltech101")
    pairs, pictures = zip(*matcher.pictures(rows), strict=True)
    labels = np.array([pair.texts[0].removesuffix("_easy") for pair in pairs])
    names = sorted(set(labels))
    right = np.array(names)[(np.array(pictures) @ matcher.texts(names).T).argmax(axis=1)] == labels
    known = {name.lower() for name in matcher.classes[0]}
    spelt = [label.lower().replace("_", " ") for label in labels]
    inside = np.array([bool({name, name.removesuffix("s"), f"{name}s"} & known) for name in spelt])
    is_odd = np.arange(len(right)) % 2 == 1
    parts = {"all": is_odd | ~is_odd, "odd rows": is_odd, "in ImageNet": inside, "outside ImageNet": ~inside}
    return {
        name: {"accuracy": right[part].mean(), "pictures": int(part.sum()), "names": len(set(labels[part]))}
        for name, part in parts.items()
    }


def with_pairs() -> dict[str, Any]:
    run = trained("pretrain", PAIRED, "--recipe", "fast", "--pairs", FLICKR, "--validation_pairs", FLICKR)
    matcher = Matcher(vlgbert.Predictor(PAIRED))
    return {**run, "test": recall(matcher), "caltech": naming(matcher)}


if __name__ == "__main__":
    once("pictures/no-pairs", lambda: {"caltech": naming(with_no_pairs())})
    once("pictures/flickr8k", with_pairs)
