"""A pair as an input: its text alone, or followed by a second segment that may or may not be its own."""

import numpy as np
from transformers import PreTrainedTokenizerBase

from vlgbert.errors import VLGBertError
from vlgbert.parsing_vlgbert import Pieces, count_pieces, encode_words
from vlgbert.pretraining.inputs import PretrainingExample, fitting
from vlgbert.pretraining.objective import Objective
from vlgbert.pretraining.paired.pairs import Caption, Pairs
from vlgbert.segmentation_vlgbert import split_words
from vlgbert.training.terms import IGNORED


class PairInputs:
    """`[CLS] text [SEP] scene [SEP]`, where the scene's places hold `[MASK]` until the model puts its features there.

    A text-only twin has the following text in the scene's place.
    """

    def __init__(self, pairs: Pairs, tokenizer: PreTrainedTokenizerBase, objective: Objective):
        self._pairs, self._tokenizer, self._objective = pairs, tokenizer, objective
        self._one_source = pairs.captions[-1].source == 0
        if objective.joins_pairs and objective.text_only and not any(caption.follower for caption in pairs.captions):
            raise VLGBertError("--text_only predicts the next sentence, but no picture or video here has two texts.")

    def __len__(self) -> int:
        return len(self._pairs.captions)

    def forest(self, index: int, generator: np.random.Generator) -> PretrainingExample:
        caption, objective = self._pairs.captions[index], self._objective
        forest, room = PretrainingExample(scene=caption.scene), objective.max_seq_length - 2
        half = (room - 1) // 2
        second: Pieces = []
        features = np.empty((0, 0))
        if objective.joins_pairs and (caption.follower or not objective.text_only):
            forest.belongs = int(not objective.alignment_weight or generator.random() < 0.5)
            partner = caption if forest.belongs else self._stranger(caption, generator)
            if objective.text_only:
                text = caption.follower if forest.belongs else partner.follower or partner.text
                second = fitting(self._words(str(text)), half)
            else:
                features = self._pairs.scenes[partner.scene].features()[: min(objective.max_scene_length, half)]
                second = [[self._tokenizer.mask_token_id]] * len(features)
            second = [[self._tokenizer.sep_token_id], *second]
        words = self._words(caption.text)
        forest.words = fitting(words, room - count_pieces(second))
        forest.is_cut = forest.words != words
        forest.second_start = count_pieces(forest.words) + 2 if second else None
        forest.seen = dict(enumerate(features, start=forest.second_start or 0))
        forest.words += second
        forest.heads = forest.relations = [IGNORED] * len(forest.words)
        return forest

    def _words(self, text: str) -> Pieces:
        return encode_words(self._tokenizer, [[text[start:end] for start, end in split_words(text)] or [text]])[0]

    def _stranger(self, caption: Caption, generator: np.random.Generator) -> Caption:
        """Of another picture or video; or, where one video is all there is, of another stretch."""
        while True:
            other = self._pairs.captions[generator.integers(len(self))]
            if other.source != caption.source or (self._one_source and other.scene != caption.scene):
                return other
