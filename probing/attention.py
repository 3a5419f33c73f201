"""Measure how well each attention head of an encoder follows a treebank, as Clark et al. (2019) do."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch

from vlgbert.attention_vlgbert import with_attention_maps, word_attention
from vlgbert.corpora.formats.treebanks import Sentence
from vlgbert.errors import VLGBertError
from vlgbert.logs import progress
from vlgbert.parsing_vlgbert import batches_by_length
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.measures import HeadScores, Measure, Outcome, measure

ALL_WORDS = "all words"
_MOST_RELATIONS = 25
_TOKENS_PER_BATCH = 512  # Every layer's maps are in memory at once.


class AttentionTask:
    """Scores a head by the share of words whose syntactic head, or `[CLS]` for a root, gets most of their attention.

    The baseline is the one offset, such as "the next word", that is right most often.
    """

    def __init__(self, sentences: Sequence[Sentence]):
        if not sentences:
            raise VLGBertError("attention needs a CoNLL-U treebank with at least one sentence.")
        self._sentences = sentences
        self._sentence_of = np.repeat(range(len(sentences)), [len(sentence["words"]) for sentence in sentences])
        self._heads = np.concatenate([sentence["heads"] for sentence in sentences])
        relations = [name.partition(":")[0] for sentence in sentences for name in sentence["relations"]]
        commonest = Counter(relations).most_common(_MOST_RELATIONS)
        self._groups = {ALL_WORDS: np.ones(len(relations), bool)}
        self._groups.update({name: np.array(relations) == name for name, _ in commonest})
        numbers = np.concatenate([np.arange(1, len(sentence["words"]) + 1) for sentence in sentences])
        self._offsets = np.where(self._heads > 0, self._heads - numbers, 0)  # 0 stands for the root.
        self._outcomes: dict[str, Outcome] = {}
        self.counts = {"sentences": len(sentences), "words": len(relations)}
        self.content = [[sentence["words"] for sentence in sentences], self._heads.tolist(), relations]

    def majority(self) -> Outcome:
        is_right = self._offsets == self._best_offset(self._groups[ALL_WORDS])
        return Outcome(measures={"attention": self._by_sentence(is_right)}, curves={})

    def run(self, encoder: Encoder, seed: int) -> Outcome:
        if encoder.fingerprint not in self._outcomes:  # Nothing here depends on the seed.
            is_right = self._most_attended(encoder) == self._heads
            shares = is_right.mean(axis=-1)
            self._outcomes[encoder.fingerprint] = Outcome(
                measures={"attention": self._by_sentence(is_right.reshape(shares.size, -1)[shares.argmax()])},
                curves={},
                attention={name: self._scores(is_right, mask) for name, mask in self._groups.items()},
            )
        return self._outcomes[encoder.fingerprint]

    def _scores(self, is_right: np.ndarray, mask: np.ndarray) -> HeadScores:
        offset = self._best_offset(mask)
        return HeadScores(
            words=int(mask.sum()),
            heads=is_right[..., mask].mean(axis=-1).round(4).tolist(),
            offset=offset,
            offset_accuracy=float((self._offsets[mask] == offset).mean()),
        )

    def _best_offset(self, mask: np.ndarray) -> int:
        return int(Counter(self._offsets[mask].tolist()).most_common(1)[0][0])

    def _by_sentence(self, is_right: np.ndarray) -> Measure:
        return measure(np.bincount(self._sentence_of, is_right), np.bincount(self._sentence_of).astype(float))

    @torch.no_grad()
    def _most_attended(self, encoder: Encoder) -> np.ndarray:
        """Return [layers, heads, words]: the number of the other word that each word attends to most, or 0."""
        spans = [
            [
                (end - len(word) - 1, end - 1)
                for word, end in zip(words, accumulate(len(w) + 1 for w in words), strict=True)
            ]
            for words in (sentence["words"] for sentence in self._sentences)
        ]
        rows, token_indices = encoder.locate([" ".join(sentence["words"]) for sentence in self._sentences], spans)
        model, found = with_attention_maps(encoder.model), {}
        batches = list(batches_by_length([len(row["input_ids"]) for row in rows], _TOKENS_PER_BATCH))
        for batch in progress(batches, "Reading attention", "batches"):
            layers = model(**encoder.inputs([rows[index] for index in batch]), output_attentions=True).attentions
            if not layers:
                raise VLGBertError(f"{encoder.name} gives no attention maps.")
            for index, maps in zip(batch, torch.stack(layers, dim=1), strict=True):
                by_word = word_attention(maps, token_indices[index])
                by_word.diagonal(1, -2, -1).fill_(-1)  # No word is its own head.
                found[index] = by_word.argmax(dim=-1).cpu().numpy().astype(np.int16)
        return np.concatenate([found[index] for index in range(len(rows))], axis=-1)
