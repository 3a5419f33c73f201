"""Move the encoder's own space of words towards the table's, and start the visual head."""

import re

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from vlgbert.grounding.table import LookupTable, unit
from vlgbert.grounding.vocabulary import is_single_word
from vlgbert.inference.encoding import encode_texts
from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import Objective, PretrainingTerm, Setup
from vlgbert.pretraining.replay import (
    ReplayExamples,
    ReplayTerm,
    as_they_are,
    grounded_odds,
    grounded_word_examples,
    other_words,
)
from vlgbert.segmentation_vlgbert import align_pieces

_TABLE_SHARE = 0.6
_FLATTENING = 0.5
_EXAMPLES_SHARE = 0.05
_HEAD_RIDGE = 1e-3
_HEAD_SCALE = 0.05  # A cosine leaves it free. Smaller weights would be thrown about by the heads' learning rate.


def moved_states(states: np.ndarray, visual: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Each word's state, part of the way to its visual vector, once the table is turned to lie along the states."""
    shares = odds / odds.sum()
    centre, roots = shares @ states, np.sqrt(shares)[:, None]
    own, seen = states - centre, visual - shares @ visual
    # Left as it is, the table's few broad kinds would drown the differences within each.
    _, spreads, axes = np.linalg.svd(seen * roots, full_matrices=False)
    seen = unit(seen @ axes.T * (spreads + spreads[0] / 10) ** -_FLATTENING)
    left, _, right = np.linalg.svd((seen * roots).T @ (unit(own) * roots), full_matrices=False)
    mixed = unit((1 - _TABLE_SHARE) * unit(own) + _TABLE_SHARE * unit(seen @ left @ right))
    return unit(centre + mixed * np.linalg.norm(own, axis=1, keepdims=True)).astype(np.float32)


@torch.no_grad()
def _start_head(layer: nn.Linear, lessons: ReplayExamples) -> None:
    shares = lessons.odds / lessons.odds.sum()
    states = lessons.states - shares @ lessons.states
    weighted = states.T * shares
    weight = np.linalg.solve(weighted @ states + _HEAD_RIDGE * np.eye(len(weighted)), weighted @ lessons.visual)
    layer.weight.copy_(torch.from_numpy(weight.T * _HEAD_SCALE / weight.std()))
    layer.bias.zero_()


def _examples(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, table: LookupTable) -> ReplayExamples:
    rows = encode_texts(tokenizer, [example["text"] for example in table.examples], with_offsets=True)[0]
    kept = [
        (row["input_ids"], table.sense_vector(example["synset"]), pieces[0])
        for example, row in zip(table.examples, rows, strict=True)
        if (found := re.search(rf"\b{example['word']}\b", example["text"]))
        and (pieces := align_pieces(row["offset_mapping"], [found.span()])[0])
    ]
    inputs, visual, positions = zip(*kept, strict=True)
    odds, states = np.full(len(kept), _EXAMPLES_SHARE / len(kept)), np.zeros((len(kept), model.config.hidden_size), "f")
    return ReplayExamples(list(inputs), odds, states, unit(np.array(visual)), np.array(positions))


def _taught_words(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, table: LookupTable) -> ReplayExamples:
    rows = [row for row, entry in enumerate(table.entries) if is_single_word(entry["word"])]
    words, hops = [table.entries[row]["word"] for row in rows], [table.entries[row]["hops"] for row in rows]
    lessons = as_they_are(model, tokenizer, words, grounded_odds(tokenizer, words, hops))
    lessons.visual = unit(table.vectors[rows])
    lessons.states = moved_states(lessons.states, lessons.visual, lessons.odds)
    _start_head(model.visual.linear, lessons)
    return lessons + _examples(model, tokenizer, table) if table.examples else lessons


class WordSpaceTerm(ReplayTerm[PretrainingExample], PretrainingTerm):
    """Without a table, it keeps the words of a start that is grounded already where they are."""

    def __init__(self, setup: Setup):
        model, tokenizer = setup.model.to(setup.args.device), setup.tokenizer
        if setup.table is None:
            lessons = grounded_word_examples(model, tokenizer)
            if model.visual.linear.weight.requires_grad:
                lessons.visual = model.visual(torch.from_numpy(lessons.states).to(model.device)).detach().cpu().numpy()
        else:
            lessons = _taught_words(model, tokenizer, setup.table) + other_words(model, tokenizer, setup.table)
        super().__init__(model, lessons, setup.objective.words_per_step, self.weight_in(setup.objective), setup.args)

    @classmethod
    def weight_in(cls, objective: Objective) -> float:
        return objective.visual_weight * objective.word_space_weight
