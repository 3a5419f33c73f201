"""Move the encoder's embeddings of grounded words towards the lookup table, and initialise the visual head."""

import re

import numpy as np
import torch
from sklearn.linear_model import Ridge
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from vlgbert.grounding.table import LookupTable, unit
from vlgbert.grounding.vocabulary import is_single_word
from vlgbert.inference.encoding import encode_texts
from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import Objective, PretrainingTerm, TermContext
from vlgbert.pretraining.replay import (
    ReplayExamples,
    ReplayTerm,
    anchor_examples,
    grounded_sampling_weights,
    grounded_word_examples,
    ungrounded_word_examples,
)
from vlgbert.segmentation_vlgbert import align_tokens
from vlgbert.training.trainer import training_autocast

_TABLE_SHARE = 0.6  # The share of the visual vector in a word's target embedding.
_WHITENING_POWER = 0.5  # 0 would leave the table as it is, and 1 would whiten it almost fully.
_SENSE_EXAMPLES_SHARE = 0.05  # The sampling weight of all WordNet example sentences together.
_HEAD_RIDGE_ALPHA = 1e-3
# The standard deviation of the head's initial weights. The cosine loss ignores their scale, but smaller weights would
# change too fast at the heads' learning rate.
_HEAD_WEIGHT_STD = 0.05


def target_embeddings(embeddings: np.ndarray, visual: np.ndarray, sampling_weights: np.ndarray) -> np.ndarray:
    """Return each word's embedding, moved part of the way to its visual vector.

    The visual vectors are first rotated into the embeddings' space, by solving the orthogonal Procrustes problem.

    Args:
        embeddings: [words, hidden_size].
        visual: [words, visual_size].
        sampling_weights: [words], the weight of each word in the means and in the rotation.
    """
    weights = sampling_weights / sampling_weights.sum()
    root_weights = np.sqrt(weights)[:, None]
    mean_embedding = weights @ embeddings
    centred, visual = embeddings - mean_embedding, visual - weights @ visual

    # Without partial whitening, the table's few broad categories would hide the differences within each category.
    _, singular_values, axes = np.linalg.svd(visual * root_weights, full_matrices=False)
    visual = unit(visual @ axes.T * (singular_values + singular_values[0] / 10) ** -_WHITENING_POWER)

    left, _, right = np.linalg.svd((visual * root_weights).T @ (unit(centred) * root_weights), full_matrices=False)
    rotated = unit(visual @ left @ right)

    directions = unit((1 - _TABLE_SHARE) * unit(centred) + _TABLE_SHARE * rotated)
    return unit(mean_embedding + directions * np.linalg.norm(centred, axis=1, keepdims=True)).astype(np.float32)


@torch.no_grad()
def _initialise_visual_head(layer: nn.Linear, examples: ReplayExamples) -> None:
    """Set the head's weights by ridge regression from the target embeddings to the visual vectors."""
    weights = examples.sampling_weights / examples.sampling_weights.sum()
    ridge = Ridge(_HEAD_RIDGE_ALPHA, fit_intercept=False)  # A bias would suit only embeddings of one length.
    ridge.fit(examples.embeddings.astype(np.float64), examples.visual, sample_weight=weights)
    layer.weight.copy_(torch.from_numpy(ridge.coef_ * _HEAD_WEIGHT_STD / ridge.coef_.std()))
    layer.bias.zero_()


def _sense_examples(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, table: LookupTable) -> ReplayExamples:
    """Return WordNet's example sentences, in which the visual head must predict the vector of the word's sense."""
    encodings = encode_texts(tokenizer, [example["text"] for example in table.examples], with_offsets=True)[0]
    inputs, visual, positions = [], [], []
    for example, encoding in zip(table.examples, encodings, strict=True):
        match = re.search(rf"\b{example['word']}\b", example["text"])
        if match and (tokens := align_tokens(encoding["offset_mapping"], [match.span()])[0]):
            inputs.append(encoding["input_ids"])
            visual.append(table.sense_vector(example["synset"]))
            positions.append(tokens[0])
    return ReplayExamples(
        inputs,
        sampling_weights=np.full(len(inputs), _SENSE_EXAMPLES_SHARE / len(inputs)),
        embeddings=np.zeros((len(inputs), model.config.hidden_size), np.float32),
        visual=unit(np.array(visual)),
        positions=np.array(positions),
    )


def _table_word_examples(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, table: LookupTable
) -> ReplayExamples:
    """Return the table's single words, each with its target embedding and its visual vector."""
    rows = [row for row, entry in enumerate(table.entries) if is_single_word(entry["word"])]
    words = [table.entries[row]["word"] for row in rows]
    hops = [table.entries[row]["hops"] for row in rows]
    examples = anchor_examples(model, tokenizer, words, grounded_sampling_weights(tokenizer, words, hops))
    examples.visual = unit(table.vectors[rows])
    examples.embeddings = target_embeddings(examples.embeddings, examples.visual, examples.sampling_weights)
    return examples


class WordSpaceTerm(ReplayTerm[PretrainingExample], PretrainingTerm):
    """Replays the table's words. Without a table, it keeps the words of an already grounded model in place."""

    def __init__(self, context: TermContext):
        model, tokenizer, table = context.model.to(context.args.device), context.tokenizer, context.table
        if table is None:
            examples = grounded_word_examples(model, tokenizer)
            if model.visual.linear.weight.requires_grad:  # Pairs train the head, so its outputs need anchoring too.
                embeddings = torch.from_numpy(examples.embeddings).to(model.device)
                examples.visual = model.visual(embeddings).detach().cpu().numpy()
        else:
            with training_autocast(context.args):
                examples = _table_word_examples(model, tokenizer, table)
                ungrounded = ungrounded_word_examples(model, tokenizer, table)
            _initialise_visual_head(model.visual.linear, examples)
            if table.examples:
                examples += _sense_examples(model, tokenizer, table)
            examples += ungrounded
        objective = context.objective
        super().__init__(model, examples, objective.words_per_step, self.weight_in(objective), context.args)

    @classmethod
    def weight_in(cls, objective: Objective) -> float:
        return objective.visual_weight * objective.word_space_weight
