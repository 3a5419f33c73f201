"""Read a long text in windows, and pool their logits. This needs only numpy, so ONNX exports carry a copy."""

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
# These lengths are in tokens. A "sentence" under the shortest likely ends in an abbreviation, and joins the next one.
_SHORTEST_SENTENCE = 5
_USUAL_SENTENCE = 24
_LONG_WINDOW = 128


@dataclass(frozen=True)
class Windows:
    """How a classifier reads a text of over `longest` tokens. Its configuration stores this as `text_windows`.

    Args:
        pooling: With `"mean"`, windows are as long as they may be, and their logits are averaged. That suits
            articles and reviews. Otherwise each sentence is a window, which suits a request inside a longer message.
            With `"softmax"`, a window's weight grows with its highest logit. With `"max"`, each label takes
            its highest logit, so that different sentences can give different labels.
        frame_ids: The special tokens that the tokenizer puts around a text or a pair. Every window repeats them.
        stop_ids: The tokens that end a sentence.
        prefix_length: How many tokens of the backbone's prefix follow the first special token. They are repeated too.
    """

    longest: int
    pooling: Pooling
    frame_ids: Sequence[int]
    stop_ids: Sequence[int]
    prefix_length: int = 0

    @classmethod
    def of(cls, tokenizer: Callable[..., Mapping[str, Any]], longest: int, pooling: Pooling) -> Self:
        """Return the windows for a tokenizer, whose special tokens and full stops are found by encoding examples."""
        word, *with_stops = tokenizer(["a", *(f"a{stop}" for stop in _STOPS)], add_special_tokens=False)["input_ids"]
        (framed,) = tokenizer([("a", "a")])["input_ids"]
        prefix = tokenizer([""])["input_ids"][0][1:-1]
        del framed[1 : 1 + len(prefix)]
        stops = {ids[-1] for ids in with_stops} - {*word, getattr(tokenizer, "unk_token_id", None)}
        return cls(longest, pooling, sorted(set(framed) - set(word)), sorted(stops), len(prefix))

    @classmethod
    def of_model(cls, config: object, tokenizer: Any) -> Self:
        """Return a configuration's windows. The default is the mean over the longest that the tokenizer allows."""
        stored = getattr(config, "text_windows", None)
        return cls(**stored) if stored else cls.of(tokenizer, tokenizer.model_max_length, "mean")

    def cut(self, ids: Sequence[int]) -> list[Sequence[int]]:
        """Return each window as positions in `ids`. Every token is in at least one window."""
        if len(ids) <= self.longest:
            return [range(len(ids))]
        frame, (*shorter, longer) = self._frame_and_texts(ids)
        room = self.longest - len(frame)
        # In a pair, the shorter text is repeated beside each part of the longer one.
        parts_by_text = [_even_parts(text, room // 2) for text in shorter]
        room -= sum(max(map(len, parts)) for parts in parts_by_text)
        parts_by_text.append(self._split(ids, longer, room))
        count = max(map(len, parts_by_text))
        return [
            sorted(chain(frame, *(parts[index * len(parts) // count] for parts in parts_by_text)))
            for index in range(count)
        ]

    def weights(self, logits: np.ndarray) -> np.ndarray:
        """Return each window's share in each label's logit. Both arrays are [windows, labels]."""
        if self.pooling == "mean":
            return np.full_like(logits, 1 / len(logits))
        if self.pooling == "max":
            return (np.arange(len(logits))[:, None] == logits.argmax(axis=0)).astype(logits.dtype)
        # The logits are standardised, so that a temperature cannot change the label. A window that stands out decides
        # alone, and similar ones are averaged. The softmax sharpens as windows are added, or they would outvote it.
        top_logits = logits.max(axis=1, keepdims=True)
        sharpness = max(1, math.log(len(logits)) / 3)
        weights = np.exp(sharpness * (top_logits - top_logits.max()) / (top_logits.std() + 1e-9))
        return np.broadcast_to(weights / weights.sum(), logits.shape).copy()

    def pool(self, logits: np.ndarray) -> np.ndarray:
        """Return the text's logits, from its windows' [windows, labels]."""
        return logits[0] if len(logits) == 1 else (self.weights(logits) * logits).sum(axis=0)

    def is_readable(self, ids: Sequence[int], tokenizer: Any) -> bool:
        """Return False for a text with no tokens, or with nothing but unknown tokens and punctuation."""
        tokens = {*ids[:1], *ids[1 + self.prefix_length :]}.difference(self.frame_ids)
        if tokenizer.unk_token_id not in tokens and len(tokens) > _SHORTEST_SENTENCE:
            return True  # Decoding every text would slow an ONNX export down.
        known = "".join(tokenizer.decode(list(tokens - {tokenizer.unk_token_id})).split())
        if tokenizer.unk_token_id not in tokens:
            return bool(known)
        return not all(unicodedata.category(char).startswith("P") for char in known)

    def _is_frame(self, ids: Sequence[int], position: int) -> bool:
        return ids[position] in self.frame_ids or 0 < position <= self.prefix_length

    def _frame_and_texts(self, ids: Sequence[int]) -> tuple[list[int], list[range]]:
        """Return the positions of the special tokens, and those of the one or two texts, the longer one last."""
        runs = groupby(range(len(ids)), lambda position: self._is_frame(ids, position))
        text_runs = [list(run) for is_frame, run in runs if not is_frame]
        texts = [range(run[0], run[-1] + 1) for run in text_runs]
        if len(texts) > 2:  # A special token inside the text is read as part of the text.
            texts[1:] = [range(texts[1].start, texts[-1].stop)]
        frame = [position for position in range(len(ids)) if not any(position in text for text in texts)]
        return frame, sorted(texts, key=len)

    def _split(self, ids: Sequence[int], text: range, room: int) -> list[range]:
        """Split the positions of one text into windows of at most `room` tokens."""
        if self.pooling == "mean":
            return _even_parts(text, room)
        edges = [text.start]
        for position in text[1:]:
            follows_stop = ids[position - 1] in self.stop_ids and ids[position] not in self.stop_ids
            if follows_stop and position - edges[-1] >= _SHORTEST_SENTENCE:
                edges.append(position)
        # A model with long windows may have learnt from long texts, and then no single sentence resembles a class.
        windows = _even_parts(text, room) if room > _LONG_WINDOW else []
        for sentence in (range(*ends) for ends in pairwise([*edges, text.stop])):
            if len(sentence) <= min(room, 2 * _USUAL_SENTENCE):
                windows.append(sentence)
                continue
            # Without punctuation, any cut may split the words that decide the label, so windows overlap by half.
            halves = _even_parts(sentence, max(1, min(room, _USUAL_SENTENCE) // 2))
            windows += [range(first.start, second.stop) for first, second in pairwise(halves)] if room > 1 else halves
        return windows


def _even_parts(text: range, max_length: int) -> list[range]:
    """Split a range into as few parts of nearly equal length as `max_length` allows."""
    count = math.ceil(len(text) / max(1, max_length))
    return [text[index * len(text) // count : (index + 1) * len(text) // count] for index in range(count)]
