"""A vision model's features of pictures and videos, computed once and kept in the cache, a file for each."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from vlgbert.corpora.pictures import Picture, Unreadable, report_skipped
from vlgbert.grounding.vision import ImageClassifier, hub_name
from vlgbert.hub import cache, folders
from vlgbert.hub.loading import has_bfloat16
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import progress
from vlgbert.multimodal.pair_reader import Pair
from vlgbert.multimodal.regions import Detector
from vlgbert.multimodal.videos import FRAMES_PER_CLIP, Video

_BATCH_PIXELS = 2**23
_CPU_BATCH, _GPU_BATCH = 8, 64
_MOST_WAITING = 256


class FeatureStore:
    """A file holds [clips, regions, width]. A picture is one clip, and a classifier sees one region.

    Without a `vision_model` the width is 0: files are only tried, so that a text-only twin skips the same ones.
    """

    def __init__(self, vision_model: str | None, device: torch.device, trust_remote_code: bool = False):
        self._device, self._batch = device, _CPU_BATCH if device.type == "cpu" else _GPU_BATCH
        self.model: Detector | ImageClassifier | None = None
        stored = StoredModel(hub_name(vision_model)) if vision_model else None
        if stored:
            detects = any(name.endswith("ObjectDetection") for name in stored.config.get("architectures") or ())
            self.model = (Detector if detects else ImageClassifier)(stored, trust_remote_code)
        self.revision = stored and stored.revision
        self._folder = cache.cache_folder("pictures", self.revision)

    def path(self, seen: Picture | Video) -> Path:
        content = seen.content
        key = (
            hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else folders.digest(cache.stamps(content))
        )
        return self._folder / key[:2] / f"{key}.npy"

    def each(self, pairs: Iterable[Pair], reports: bool = True) -> Iterator[tuple[Pair, Path | None]]:
        """In order, each with its file of features, or with None if it cannot be read."""
        skipped = defaultdict(list)
        waiting: list[tuple[Pair, Path | None]] = []
        opened: dict[Path, Image.Image] = {}
        for pair in progress(pairs, "Pictures and videos", "files"):
            path = self.path(pair.seen)
            try:
                if isinstance(pair.seen, Video) and not path.exists():
                    _save(path, self._of_video(pair.seen))
                elif isinstance(pair.seen, Picture) and not path.exists() and path not in opened:
                    opened[path] = pair.seen.open()
                waiting.append((pair, path))
            except Unreadable as problem:
                skipped[str(problem)].append(pair.seen.name)
                waiting.append((pair, None))
            pixels = sum(picture.width * picture.height for picture in opened.values())
            if len(opened) in (0, self._batch) or pixels > _BATCH_PIXELS or len(waiting) == _MOST_WAITING:
                self._save_all(opened)
                yield from waiting
                waiting, opened = [], {}
        self._save_all(opened)
        yield from waiting
        for reason, names in skipped.items() if reports else ():
            report_skipped(reason, list(dict.fromkeys(names)))

    def vectors(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        if self.model is None or not pictures:
            return np.zeros((len(pictures), 1, 0))
        with torch.autocast(self._device.type, torch.bfloat16, enabled=has_bfloat16(self._device)):
            vectors = self.model.vectors(pictures, self._device)
        return vectors.reshape(len(pictures), -1, vectors.shape[-1])

    def _save_all(self, opened: dict[Path, Image.Image]) -> None:
        for path, vectors in zip(opened, self.vectors(list(opened.values())), strict=True):
            _save(path, vectors[None])

    def _of_video(self, video: Video) -> np.ndarray:
        """A clip is the mean of its frames. Regions do not line up between frames, so it takes the middle one's."""
        frames, clips = video.frames(), []
        while clip := list(islice(frames, FRAMES_PER_CLIP)):
            used = [clip[len(clip) // 2]] if isinstance(self.model, Detector) else clip
            clips.append(self.vectors(used).mean(axis=0))
        return np.stack(clips)


def _save(path: Path, features: np.ndarray) -> None:
    with folders.replacing(path) as scratch:
        np.save(scratch, features.astype(np.float16))
