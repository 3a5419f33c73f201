"""Texts with what they show, as pretraining reads them. Texts are held in memory, and features stay on disk."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vlgbert.logs import log
from vlgbert.multimodal.pair_reader import Pair
from vlgbert.multimodal.videos import CLIP_SECONDS


class Scene(NamedTuple):
    """A picture, or a stretch of a video's clips."""

    file: Path
    start: int = 0
    stop: int | None = None

    def features(self) -> np.ndarray:
        """[clips times regions, width]."""
        return np.concatenate(np.load(self.file, mmap_mode="r")[self.start : self.stop], dtype=np.float32)


@dataclass
class Caption:
    """`scene` indexes `Pairs.scenes`, and `source` numbers its picture or video.

    `follower` is another caption of the picture, or what is said next in the video.
    """

    text: str
    scene: int
    source: int
    follower: str | None = None


@dataclass
class Pairs:
    captions: list[Caption] = field(default_factory=list)
    scenes: list[Scene] = field(default_factory=list)
    skipped: int = 0

    @classmethod
    def collect(cls, found: Iterable[tuple[Pair, Path | None]]) -> "Pairs":
        """From each pair and its file of features, if it could be read."""
        pairs, late, skipped = cls(), 0, set()
        numbers: dict[Scene, int] = {}
        by_source: dict[tuple[object, bool], list[Caption]] = defaultdict(list)
        for pair, file in found:
            if file is None:
                skipped.add(pair.seen.name)
                continue
            is_timed = bool(pair.video_id or pair.times)
            for text, scene in zip(pair.texts, _scenes(pair, file), strict=True):
                if scene is None:
                    late += 1
                else:
                    number = numbers.setdefault(scene, len(numbers))
                    by_source[pair.video_id or file, is_timed].append(Caption(text, number, 0))
        for source, ((_, is_timed), own) in enumerate(by_source.items()):
            texts = [caption.text for caption in own]
            after = texts[0] if len(own) > 1 and not is_timed else None
            for caption, follower in zip(own, [*texts[1:], after], strict=True):
                caption.source, caption.follower = source, follower
            pairs.captions += own
        if late:
            log.warning(f"Left out {late:,} subtitle(s) that begin after their video has ended.")
        pairs.scenes, pairs.skipped = list(numbers), len(skipped)
        return pairs

    @property
    def width(self) -> int:
        return self.scenes[0].features().shape[1]

    def some_scenes(self, most: int) -> np.ndarray:
        """The numbers of up to `most` scenes, in an order that the data alone decides."""
        return np.random.default_rng(0).permutation(len(self.scenes))[:most]


def _scenes(pair: Pair, file: Path) -> list[Scene | None]:
    """For each text, the clips that it overlaps."""
    if pair.times is None:
        return [Scene(file)] * len(pair.texts)
    clips = len(np.load(file, mmap_mode="r"))
    spans = [(max(0, int(start / CLIP_SECONDS)), math.ceil(end / CLIP_SECONDS)) for start, end in pair.times]
    return [Scene(file, start, min(max(stop, start + 1), clips)) if start < clips else None for start, stop in spans]
