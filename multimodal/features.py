"""Compute a vision model's features of pictures and videos, and cache them in one file for each."""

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

_MAX_BATCH_PIXELS = 2**23
_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 8, 64
_MAX_PENDING_PAIRS = 256


class FeatureStore:
    """The cache of one vision model's features.

    Each file holds [clips, regions, width]. A picture is one clip, and an image classifier gives one region.

    Without a `vision_model` the width is 0. Each picture is still opened, so that a text-only baseline skips the same
    unreadable ones.
    """

    def __init__(self, vision_model: str | None, device: torch.device, trust_remote_code: bool = False):
        self._device = device
        self._batch_size = _CPU_BATCH_SIZE if device.type == "cpu" else _GPU_BATCH_SIZE
        self.model: Detector | ImageClassifier | None = None
        stored = StoredModel(hub_name(vision_model)) if vision_model else None
        if stored:
            is_detector = any(name.endswith("ObjectDetection") for name in stored.config.get("architectures") or ())
            self.model = (Detector if is_detector else ImageClassifier)(stored, trust_remote_code)
        self.revision = stored and stored.revision
        self._folder = cache.cache_folder("pictures", self.revision)

    def path(self, media: Picture | Video) -> Path:
        """Return the file of features, named by a digest of the picture's bytes, or of its path, size and time."""
        if isinstance(media.content, bytes):
            key = hashlib.sha256(media.content).hexdigest()
        else:
            key = folders.digest(cache.stamps(media.content))
        return self._folder / key[:2] / f"{key}.npy"

    def with_features(self, pairs: Iterable[Pair], reports: bool = True) -> Iterator[tuple[Pair, Path | None]]:
        """Yield each pair in order with its file of features, or with None if its picture or video is unreadable.

        Missing features are computed in batches. With `reports`, the unreadable files are logged at the end.
        """
        skipped = defaultdict(list)
        pending: list[tuple[Pair, Path | None]] = []
        batch: dict[Path, Image.Image] = {}
        for pair in progress(pairs, "Pictures and videos", "files"):
            path = self.path(pair.media)
            try:
                if isinstance(pair.media, Video) and not path.exists():
                    _save(path, self._video_features(pair.media))
                elif isinstance(pair.media, Picture) and not path.exists() and path not in batch:
                    batch[path] = pair.media.open()
                pending.append((pair, path))
            except Unreadable as problem:
                skipped[str(problem)].append(pair.media.name)
                pending.append((pair, None))
            pixels = sum(picture.width * picture.height for picture in batch.values())
            if len(batch) in (0, self._batch_size) or pixels > _MAX_BATCH_PIXELS or len(pending) == _MAX_PENDING_PAIRS:
                self._save_batch(batch)
                yield from pending
                pending, batch = [], {}
        self._save_batch(batch)
        yield from pending
        if reports:
            for reason, names in skipped.items():
                report_skipped(reason, list(dict.fromkeys(names)))

    def vectors(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        """Compute the pictures' features, as [pictures, regions, width], without the cache."""
        if self.model is None or not pictures:
            return np.zeros((len(pictures), 1, 0))
        with torch.autocast(self._device.type, torch.bfloat16, enabled=has_bfloat16(self._device)):
            vectors = self.model.vectors(pictures, self._device)
        return vectors.reshape(len(pictures), -1, vectors.shape[-1])

    def _save_batch(self, batch: dict[Path, Image.Image]) -> None:
        for path, vectors in zip(batch, self.vectors(list(batch.values())), strict=True):
            _save(path, vectors[None])

    def _video_features(self, video: Video) -> np.ndarray:
        """Return the features of each clip, averaged over its frames.

        A detector's regions do not correspond between frames, so it reads only the middle frame.
        """
        frames, clips = video.frames(), []
        while clip := list(islice(frames, FRAMES_PER_CLIP)):
            used = [clip[len(clip) // 2]] if isinstance(self.model, Detector) else clip
            clips.append(self.vectors(used).mean(axis=0))
        return np.stack(clips)


def _save(path: Path, features: np.ndarray) -> None:
    with folders.replacing(path) as scratch:
        np.save(scratch, features.astype(np.float16))
