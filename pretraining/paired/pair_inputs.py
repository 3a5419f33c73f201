"""Turn pairs into training examples: a text alone, or a text with a second segment that may belong to another pair."""

import numpy as np
from transformers import PreTrainedTokenizerBase

from vlgbert.errors import VLGBertError
from vlgbert.parsing_vlgbert import WordTokenIds, count_tokens, encode_words, opening_ids, room_for_words
from vlgbert.pretraining.inputs import PretrainingExample, truncate
from vlgbert.pretraining.objective import Objective
from vlgbert.pretraining.paired.pairs import Caption, Pairs
from vlgbert.segmentation_vlgbert import split_words
from vlgbert.training.terms import IGNORED


class PairInputs:
    """One example for each caption. With `joins_pairs` its form is `[CLS] text [SEP] visual input [SEP]`.

    The positions of the visual input hold `[MASK]`, which the model replaces with the visual features. A text-only
    twin has the next text there instead.
    """

    def __init__(self, pairs: Pairs, tokenizer: PreTrainedTokenizerBase, objective: Objective):
        self._pairs, self._tokenizer, self._objective = pairs, tokenizer, objective
        self._max_tokens = room_for_words(tokenizer, objective.max_seq_length)
        self._opening_length = len(opening_ids(tokenizer))
        self._has_one_source = pairs.captions[-1].source == 0
        if objective.joins_pairs and objective.text_only and not any(caption.next_text for caption in pairs.captions):
            raise VLGBertError("--text_only predicts the next sentence, but no picture or video here has two texts.")

    def __len__(self) -> int:
        return len(self._pairs.captions)

    def example(self, index: int, generator: np.random.Generator) -> PretrainingExample:
        """Return the example of one caption. With an alignment loss, half of the second segments are negatives."""
        caption, objective = self._pairs.captions[index], self._objective
        example = PretrainingExample(visual_input=caption.visual_input)
        max_tokens = self._max_tokens
        max_second_tokens = (max_tokens - 1) // 2
        second_segment: WordTokenIds = []
        features = np.empty((0, 0))
        if objective.joins_pairs and (caption.next_text or not objective.text_only):
            example.is_aligned = int(not objective.alignment_weight or generator.random() < 0.5)
            partner = caption if example.is_aligned else self._draw_negative(caption, generator)
            if objective.text_only:
                text = partner.next_text or partner.text
                second_segment = truncate(self._encode(text), max_second_tokens)
            else:
                max_features = min(objective.max_scene_length, max_second_tokens)
                features = self._pairs.visual_inputs[partner.visual_input].features()[:max_features]
                second_segment = [[self._tokenizer.mask_token_id]] * len(features)
            second_segment = [[self._tokenizer.sep_token_id], *second_segment]
        words = self._encode(caption.text)
        example.words = truncate(words, max_tokens - count_tokens(second_segment))
        example.is_truncated = example.words != words
        if second_segment:
            example.second_segment_start = self._opening_length + count_tokens(example.words) + 1
        example.visual_features = dict(enumerate(features, start=example.second_segment_start or 0))
        example.words += second_segment
        example.heads = example.relations = [IGNORED] * len(example.words)
        return example

    def _encode(self, text: str) -> WordTokenIds:
        words = [text[start:end] for start, end in split_words(text)] or [text]
        return encode_words(self._tokenizer, [words])[0]

    def _draw_negative(self, caption: Caption, generator: np.random.Generator) -> Caption:
        """Return a random caption of another picture or video, or of another segment if there is only one video."""
        while True:
            other = self._pairs.captions[generator.integers(len(self))]
            if other.source != caption.source or (self._has_one_source and other.visual_input != caption.visual_input):
                return other
