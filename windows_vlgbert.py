"""Read a long text in windows, and pool their logits into the text's. It needs only numpy, so exports carry it too."""

import math
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from typing import Any, Literal, Self

import numpy as np

NOTHING_TO_READ = "the text is empty, or holds nothing that the model can read"
Pooling = Literal["softmax", "max", "mean"]

_STOPS = (".", "!", "?", "...", "…", "。", "！", "？", "؟", "।", '."', '!"', '?"', ".)", "\n", "\n\n")
# In tokens. A shorter sentence is likely an abbreviation, and joins the next one.
_SHORTEST_SENTENCE = 5
_USUAL_SENTENCE = 24
_LONG_WINDOW = 128


@dataclass(frozen=True)
class Windows:
    """How a classifier reads a text of over `longest` tokens. Its configuration stores this as `text_windows`.

    Args:
        pooling: With `"mean"`, windows are as long as they may be, and their logits are averaged. That suits
            articles and reviews. Otherwise each sentence is a window, which suits a request inside a longer message.
            With `"softmax"`, a window weighs more the more it is like some class. With `"max"`, each label takes
            its highest logit, so that different sentences can give different labels.
        frame_ids: The special tokens that the tokenizer puts around a text or a pair. Every window repeats them.
        stop_ids: The tokens that end a sentence.
    """

    longest: int
    pooling: Pooling
    frame_ids: Sequence[int]
    stop_ids: Sequence[int]

    @classmethod
    def of(cls, tokenizer: Callable[..., Mapping[str, Any]], longest: int, pooling: Pooling) -> Self:
        """Find the special tokens and the stops by trying the tokenizer."""
        word, *stopped = tokenizer(["a", *(f"a{stop}" for stop in _STOPS)], add_special_tokens=False)["input_ids"]
        (framed,) = tokenizer([("a", "a")])["input_ids"]
        stops = {ids[-1] for ids in stopped} - {*word, getattr(tokenizer, "unk_token_id", None)}
        return cls(longest, pooling, sorted(set(framed) - set(word)), sorted(stops))

    @classmethod
    def of_model(cls, config: object, tokenizer: Any) -> Self:
        """Return a configuration's windows. Without any, take the mean over the longest that the tokenizer allows."""
        stored = getattr(config, "text_windows", None)
        return cls(**stored) if stored else cls.of(tokenizer, tokenizer.model_max_length, "mean")

    def cut(self, ids: Sequence[int]) -> list[Sequence[int]]:
        """Return each window as positions in `ids`. Every token is in at least one window."""
        if len(ids) <= self.longest:
            return [range(len(ids))]
        frame, (*shorter, longer) = self._frame_and_texts(ids)
        room = self.longest - len(frame)
        # Of a pair, the shorter text stands beside each part of the longer one.
        parts = [_even_parts(text, room // 2) for text in shorter]
        parts.append(self._split(ids, longer, room - sum(max(map(len, own)) for own in parts)))
        count = max(map(len, parts))
        return [sorted(chain(frame, *(own[index * len(own) // count] for own in parts))) for index in range(count)]

    def weights(self, logits: np.ndarray) -> np.ndarray:
        """Return each window's share in each label's logit. Both arrays are [windows, labels]."""
        if self.pooling == "mean":
            return np.full_like(logits, 1 / len(logits))
        if self.pooling == "max":
            return (np.arange(len(logits))[:, None] == logits.argmax(axis=0)).astype(logits.dtype)
        # Standard scores, so that a temperature cannot change the label. One window that stands out decides, and
        # many alike are averaged. Among more windows the softmax is sharper, or their number would drown that one.
        likeness = logits.max(axis=1, keepdims=True)
        sharpness = max(1, math.log(len(logits)) / 3)
        weights = np.exp(sharpness * (likeness - likeness.max()) / (likeness.std() + 1e-9))
        return np.broadcast_to(weights / weights.sum(), logits.shape).copy()

    def pool(self, logits: np.ndarray) -> np.ndarray:
        """Return the text's logits, from its windows' [windows, labels]."""
        return logits[0] if len(logits) == 1 else (self.weights(logits) * logits).sum(axis=0)

    def _frame_and_texts(self, ids: Sequence[int]) -> tuple[list[int], list[range]]:
        """Return the positions of the special tokens, and those of the one or two texts, the longer one last."""
        runs = groupby(range(len(ids)), lambda position: ids[position] in self.frame_ids)
        texts = [range(own[0], own[-1] + 1) for is_frame, run in runs if not is_frame and (own := list(run))]
        if len(texts) > 2:  # A special token that the text itself holds is read as part of it.
            texts[1:] = [range(texts[1].start, texts[-1].stop)]
        frame = [position for position in range(len(ids)) if not any(position in text for text in texts)]
        return frame, sorted(texts, key=len)

    def _split(self, ids: Sequence[int], text: range, room: int) -> list[range]:
        if self.pooling == "mean":
            return _even_parts(text, room)
        edges = [text.start]
        for position in text[1:]:
            follows_stop = ids[position - 1] in self.stop_ids and ids[position] not in self.stop_ids
            if follows_stop and position - edges[-1] >= _SHORTEST_SENTENCE:
                edges.append(position)
        # A model that reads long texts whole may have learnt from such, and then finds no sentence like a class.
        windows = _even_parts(text, room) if room > _LONG_WINDOW else []
        for sentence in (range(*ends) for ends in pairwise([*edges, text.stop])):
            if len(sentence) <= min(room, 2 * _USUAL_SENTENCE):
                windows.append(sentence)
                continue
            # Without punctuation any cut may fall inside the request, so these windows overlap by half.
            halves = _even_parts(sentence, max(1, min(room, _USUAL_SENTENCE) // 2))
            windows += [range(first.start, second.stop) for first, second in pairwise(halves)] if room > 1 else halves
        return windows


def _even_parts(text: range, most: int) -> list[range]:
    count = math.ceil(len(text) / max(1, most))
    return [text[index * len(text) // count : (index + 1) * len(text) // count] for index in range(count)]


def is_readable(ids: Sequence[int], frame_ids: Sequence[int], tokenizer: Any) -> bool:
    """Return False for a text with no tokens, or with nothing but unknown tokens and punctuation."""
    tokens = set(ids).difference(frame_ids)
    if tokenizer.unk_token_id not in tokens and len(tokens) > _SHORTEST_SENTENCE:
        return True  # Decoding every text would cost an export some of its speed.
    known = "".join(tokenizer.decode(list(tokens - {tokenizer.unk_token_id})).split())
    if tokenizer.unk_token_id not in tokens:
        return bool(known)
    return not all(unicodedata.category(char).startswith("P") for char in known)
