"""Texts paired with pictures or video segments. The texts are held in memory, and the visual features stay on disk."""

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


class VisualInput(NamedTuple):
    """A picture, or the clips of a video from `start` to `stop`. `file` holds the cached features."""

    file: Path
    start: int = 0
    stop: int | None = None

    def features(self) -> np.ndarray:
        """Return the feature vectors, as [clips * regions, feature_size]."""
        return np.concatenate(np.load(self.file, mmap_mode="r")[self.start : self.stop], dtype=np.float32)


@dataclass
class Caption:
    """One text of a picture or a video segment.

    Args:
        visual_input: The index of its visual input in `Pairs`.
        source: The index of the picture or the whole video that it comes from.
        next_text: Another caption of the same picture, or what is said next in the video.
    """

    text: str
    visual_input: int
    source: int
    next_text: str | None = None


@dataclass
class Pairs:
    """All captions, their visual inputs, and the number of files that could not be read."""

    captions: list[Caption] = field(default_factory=list)
    visual_inputs: list[VisualInput] = field(default_factory=list)
    skipped: int = 0

    @classmethod
    def collect(cls, encoded_pairs: Iterable[tuple[Pair, Path | None]]) -> "Pairs":
        """Return the `Pairs` of these pairs. Each comes with its file of features, or None if it was unreadable."""
        pairs = cls()
        late_subtitles = 0
        skipped = set()
        indices: dict[VisualInput, int] = {}
        by_source: dict[tuple[object, bool], list[Caption]] = defaultdict(list)
        for pair, file in encoded_pairs:
            if file is None:
                skipped.add(pair.media.name)
                continue
            is_timed = bool(pair.video_id or pair.times)
            for text, scene in zip(pair.texts, _visual_inputs(pair, file), strict=True):
                if scene is None:
                    late_subtitles += 1
                else:
                    index = indices.setdefault(scene, len(indices))
                    by_source[pair.video_id or file, is_timed].append(Caption(text, index, 0))
        for source, ((_, is_timed), captions) in enumerate(by_source.items()):
            texts = [caption.text for caption in captions]
            # A picture's last caption is followed by its first, but nothing follows a video's last subtitle.
            after_last = texts[0] if len(captions) > 1 and not is_timed else None
            for caption, next_text in zip(captions, [*texts[1:], after_last], strict=True):
                caption.source, caption.next_text = source, next_text
            pairs.captions += captions
        if late_subtitles:
            log.warning(f"Left out {late_subtitles:,} subtitle(s) that begin after their video has ended.")
        pairs.visual_inputs, pairs.skipped = list(indices), len(skipped)
        return pairs

    @property
    def feature_size(self) -> int:
        """The length of one feature vector."""
        return self.visual_inputs[0].features().shape[1]

    def sample_visual_inputs(self, limit: int) -> np.ndarray:
        """Return the indices of up to `limit` random visual inputs. The sample does not depend on the run's seed."""
        return np.random.default_rng(0).permutation(len(self.visual_inputs))[:limit]


def _visual_inputs(pair: Pair, file: Path) -> list[VisualInput | None]:
    """Return each text's visual input: the picture, the clips that it overlaps, or None if the video has ended."""
    if pair.times is None:
        return [VisualInput(file)] * len(pair.texts)
    clips = len(np.load(file, mmap_mode="r"))
    spans = [(max(0, int(start / CLIP_SECONDS)), math.ceil(end / CLIP_SECONDS)) for start, end in pair.times]
    return [
        VisualInput(file, start, min(max(stop, start + 1), clips)) if start < clips else None for start, stop in spans
    ]
