"""The fine-tuning trainer: the label's loss, and beside it the trees that keep the syntax head good."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from torch import Tensor
from torch.nn import functional
from tqdm.auto import tqdm

from vlgbert.corpora.examples import Text
from vlgbert.corpora.labels import MULTI_LABEL, REGRESSION, LabelSpace
from vlgbert.inference.encoding import Encoded, batch_budget, compute_logits, on_device, padded_inputs
from vlgbert.modeling_vlgbert import VLGBertForSequenceClassification
from vlgbert.parsing_vlgbert import batches_by_length, locate_words, pad
from vlgbert.scoring_vlgbert import tree_scores
from vlgbert.training.batching import plan_packing
from vlgbert.training.cpu_kernels import attends_per_input
from vlgbert.training.lagrangian import IGNORED, summed_cross_entropy
from vlgbert.training.metrics import score, selection_score
from vlgbert.training.resumable import ResumableTrainer
from vlgbert.trees_vlgbert import decode_forest


class ClassifierTrainer(ResumableTrainer):
    """Datasets are lists of encoded texts, each with its `target`.

    For regression the model learns `(target - centre) / scale`, and `logits` undoes that.
    """

    def __init__(
        self, model: Any, args: Any, *, space: LabelSpace, class_weights: bool, syntax_weight: float, **kwargs: Any
    ):
        collator = _Collator(kwargs["processing_class"], model, attends_per_input(model, args))
        super().__init__(model, args, data_collator=collator, **kwargs)
        self.space, self._syntax_weight = space, syntax_weight
        targets = np.array([row["target"] for row in self.train_dataset])
        self.centre, self.scale = 0.0, 1.0
        if space.problem_type == REGRESSION:
            self.centre, self.scale = float(targets.mean()), float(targets.std()) or 1.0
        self._weights = torch.tensor(_class_weights(targets, space)).float().to(args.device) if class_weights else None

    def count_targets(self, batch: dict[str, Tensor]) -> Tensor:
        rows = batch["input_ids"].new_full((), len(batch["input_ids"]))
        return torch.stack([rows, (batch["heads"] != IGNORED).sum() if "heads" in batch else 0 * rows])

    def batch_loss(self, model: Any, batch: dict[str, Tensor], counts: Tensor) -> Tensor:
        output = model(**{name: tensor for name, tensor in batch.items() if name not in ("targets", "relations")})
        logits, targets = output.logits.float(), batch["targets"]
        if self.space.problem_type == REGRESSION:
            loss = functional.mse_loss(logits[:, 0], ((targets - self.centre) / self.scale).float(), reduction="sum")
        elif self.space.problem_type == MULTI_LABEL:
            loss = functional.binary_cross_entropy_with_logits(
                logits, targets.float(), pos_weight=self._weights, reduction="sum"
            )
        else:
            smoothing = self.args.label_smoothing_factor
            loss = functional.cross_entropy(logits, targets, self._weights, reduction="sum", label_smoothing=smoothing)
        if "heads" not in batch:
            return loss / counts[0]
        syntax = summed_cross_entropy(output.arc_logits, batch["heads"])
        if output.relation_logits is not None:
            syntax = syntax + summed_cross_entropy(output.relation_logits, batch["relations"])
        return loss / counts[0] + self._syntax_weight * syntax / counts[1]

    def _from_all_ranks(self, own: list[Any]) -> list[Any]:
        """Put back in order what each rank computed for its share."""
        shares = gather_object([own])
        return [shares[index % len(shares)][index // len(shares)] for index in range(sum(map(len, shares)))]

    def logits(self, rows: Sequence[Encoded]) -> np.ndarray:
        self.model.eval()
        own = compute_logits(self.model, self.processing_class, [rows[index] for index in self.own_share(len(rows))])
        return np.array(self._from_all_ranks(own.tolist())) * self.scale + self.centre

    def evaluate(self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval") -> dict:
        rows = self.eval_dataset if eval_dataset is None else eval_dataset
        scores = score(self.logits(rows), np.array([row["target"] for row in rows]), self.space)
        plain = {name: value for name, value in scores.items() if isinstance(value, float)}
        return self.report_evaluation({**plain, "score": selection_score(scores)}, metric_key_prefix)

    @torch.no_grad()
    def add_own_trees(self, texts: Sequence[Text]) -> None:
        """Before training, have the model parse its training texts. Those trees are then its targets."""
        model = self.model.eval()
        names = model.config.syntax_relations or []
        root = names.index("root") if "root" in names else IGNORED
        own = self.own_share(len(texts))
        rows = [self.train_dataset[index] for index in own]
        words = [locate_words(*_first_text(texts[index], row)) for index, row in zip(own, rows, strict=True)]
        trees: list[dict[str, list[int]]] = [{} for _ in rows]
        batches = list(batches_by_length([len(row["input_ids"]) for row in rows], batch_budget(model.device)))
        for batch in tqdm(batches, desc="Parsing the training texts", disable=not self.is_world_process_zero()):
            inputs = padded_inputs(self.processing_class, [rows[index] for index in batch])
            inputs["word_positions"] = pad([words[index].positions for index in batch], 0)
            arc_logits, relation_ids = tree_scores(model(**on_device(inputs, model)), names)
            for place, index in enumerate(batch):
                heads = decode_forest(arc_logits[place], words[index].sentence_lengths)
                relations = [
                    root if not head or relation_ids is None else int(relation_ids[place, word, head])
                    for word, head in enumerate(heads)
                ]
                trees[index] = {"word_positions": words[index].positions, "heads": heads, "relations": relations}
        for row, tree in zip(self.train_dataset, self._from_all_ranks(trees), strict=True):
            row.update(tree)
            del row["offset_mapping"]


def _class_weights(targets: np.ndarray, space: LabelSpace) -> np.ndarray:
    if space.problem_type == MULTI_LABEL:
        return (1 - targets).sum(axis=0).clip(min=1) / targets.sum(axis=0).clip(min=1)
    return len(targets) / len(space.names) / np.bincount(targets, minlength=len(space.names)).clip(min=1)


def _first_text(text: Text, row: Encoded) -> tuple[str, list[tuple[int, int]]]:
    """Of a pair, only the first text gets a tree."""
    offsets = [span for span, part in zip(row["offset_mapping"], row["token_type_ids"], strict=True) if part == 0]
    return text if isinstance(text, str) else text[0], offsets


class _Collator:
    def __init__(self, tokenizer: Any, model: Any, long_rows: bool):
        self._tokenizer, self._long_rows = tokenizer, long_rows
        self._packs = isinstance(model, VLGBertForSequenceClassification)

    def __call__(self, rows: Sequence[Encoded]) -> dict[str, Tensor]:
        batch = padded_inputs(self._tokenizer, rows)
        batch["targets"] = np.array([row["target"] for row in rows])
        if self._packs:
            lengths = [len(row["input_ids"]) for row in rows]
            batch["packing"] = plan_packing(lengths, max(lengths), self._long_rows)
        for name, padding in (("word_positions", 0), ("heads", IGNORED), ("relations", IGNORED)):
            if name in rows[0]:
                batch[name] = pad([row[name] for row in rows], padding)
        tensors = {name: torch.from_numpy(array) for name, array in batch.items()}
        return {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in tensors.items()}
