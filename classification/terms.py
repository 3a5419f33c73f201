"""The terms of fine-tuning: the label, and the model's own trees, which keep its syntax head good."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments
from transformers.utils import ModelOutput

from vlgbert.corpora.examples import Examples, Text
from vlgbert.corpora.labels import MULTI_LABEL, REGRESSION
from vlgbert.corpora.schema import Schema
from vlgbert.heads_vlgbert import torch_scorer
from vlgbert.inference.encoding import Encoded, encode_texts, padded_inputs
from vlgbert.inference.torch_backend import batch_budget
from vlgbert.logs import progress
from vlgbert.parsing_vlgbert import batches_by_length, pad
from vlgbert.segmentation_vlgbert import LocatedWords, locate_words
from vlgbert.training.terms import IGNORED, Batch, Term, summed_cross_entropy
from vlgbert.training.trainer import from_all_ranks, own_share
from vlgbert.trees_vlgbert import decode_forest


class KeptTree(TypedDict):
    word_positions: list[int]
    heads: list[int]
    relations: list[int]


class LabelledRow(Encoded):
    text: Text
    target: int | list[float] | float
    tree: NotRequired[KeptTree]


def labelled_rows(examples: Examples, encoded: Sequence[Encoded], schema: Schema) -> list[LabelledRow]:
    return [
        {**row, "text": text, "target": schema.target(label)}
        for row, text, label in zip(encoded, examples.texts, examples.labels, strict=True)
    ]


class LabelTerm(Term[LabelledRow]):
    """For regression the model learns `(target - centre) / scale`."""

    name = "label"

    def __init__(self, schema: Schema, rows: Sequence[LabelledRow], class_weights: bool, args: TrainingArguments):
        self.schema, self._smoothing = schema, args.label_smoothing_factor
        targets = self.targets(rows)["targets"]
        self.centre, self.scale = 0.0, 1.0
        if schema.problem_type == REGRESSION:
            self.centre, self.scale = float(targets.mean()), float(targets.std()) or 1.0
        self._weights = torch.tensor(self._class_weights(targets)).float().to(args.device) if class_weights else None

    def _class_weights(self, targets: np.ndarray) -> np.ndarray:
        if self.schema.problem_type == MULTI_LABEL:
            return (1 - targets).sum(axis=0).clip(min=1) / targets.sum(axis=0).clip(min=1)
        classes = len(self.schema.classes)
        return len(targets) / classes / np.bincount(targets, minlength=classes).clip(min=1)

    def targets(self, rows: Sequence[LabelledRow]) -> dict[str, np.ndarray]:
        return {"targets": np.array([row["target"] for row in rows])}

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        logits, targets = output.logits.float(), batch["targets"]
        if self.schema.problem_type == REGRESSION:
            return functional.mse_loss(logits[:, 0], (targets - self.centre) / self.scale, reduction="sum")
        if self.schema.problem_type == MULTI_LABEL:
            return functional.binary_cross_entropy_with_logits(
                logits, targets, pos_weight=self._weights, reduction="sum"
            )
        return functional.cross_entropy(
            logits, targets, self._weights, reduction="sum", label_smoothing=self._smoothing
        )


class KeptTreeTerm(Term[LabelledRow]):
    """Its targets are the trees that `add_own_trees` gave the rows."""

    name = "tree"

    def __init__(self, weight: float):
        self.weight = weight

    def targets(self, rows: Sequence[LabelledRow]) -> dict[str, np.ndarray]:
        trees = [row["tree"] for row in rows]
        return {
            "word_positions": pad([tree["word_positions"] for tree in trees], 0),
            "heads": pad([tree["heads"] for tree in trees], IGNORED),
            "relations": pad([tree["relations"] for tree in trees], IGNORED),
        }

    def count(self, batch: Batch) -> Tensor:
        return (batch["heads"] != IGNORED).sum()

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        loss = summed_cross_entropy(output.arc_logits, batch["heads"])
        if output.relation_logits is None:
            return loss
        return loss + summed_cross_entropy(output.relation_logits, batch["relations"])


def add_own_trees(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, rows: Sequence[LabelledRow], args: TrainingArguments
) -> None:
    """Before training, have the model parse its training texts."""
    names, score = model.config.syntax_relations or [], torch_scorer(model.eval())
    root = names.index("root") if "root" in names else IGNORED
    own = [rows[index] for index in own_share(len(rows), args)]
    trees: dict[int, KeptTree] = {}
    batches = list(batches_by_length([len(row["input_ids"]) for row in own], batch_budget(model.device)))
    for batch in progress(batches, "Parsing the training texts", "batches"):
        texts = [own[index]["text"] for index in batch]
        encoded = encode_texts(tokenizer, texts, with_offsets=True)[0]
        words = list(map(_first_words, texts, encoded))
        positions = pad([located.positions for located in words], 0)
        arc_logits, relation_ids = score({**padded_inputs(tokenizer, encoded), "word_positions": positions})
        for place, (index, located) in enumerate(zip(batch, words, strict=True)):
            heads = decode_forest(arc_logits[place], located.sentence_lengths)
            relations = [
                root if not head or relation_ids is None else int(relation_ids[place, word, head])
                for word, head in enumerate(heads)
            ]
            trees[index] = KeptTree(word_positions=located.positions, heads=heads, relations=relations)
    for row, tree in zip(rows, from_all_ranks([trees[index] for index in range(len(own))]), strict=True):
        row["tree"] = tree


def _first_words(text: Text, row: Encoded) -> LocatedWords:
    """Of a pair, only the first text gets a tree."""
    offsets = [span for span, part in zip(row["offset_mapping"], row["token_type_ids"], strict=True) if part == 0]
    return locate_words(text if isinstance(text, str) else text[0], offsets)
