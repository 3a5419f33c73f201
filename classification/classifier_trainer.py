"""The Trainer for classifiers, and predictions that the ranks of a run share."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments

from vlgbert.classification.label_terms import LabelledRow, LabelTerm
from vlgbert.evaluation.metrics import score, selection_score
from vlgbert.inference.encoding import Encoded, in_batches, padded_inputs, run_in_windows
from vlgbert.inference.torch_backend import TorchBackend, batch_budget
from vlgbert.training.batching import Collator
from vlgbert.training.terms import Term
from vlgbert.training.trainer import Trainer, gather_in_order, rank_indices, training_autocast
from vlgbert.windows_vlgbert import Windows

_ROWS_WORTH_PROGRESS = 1000


def distributed_predict(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    rows: Sequence[Encoded],
    args: TrainingArguments,
    run: Callable[[dict[str, np.ndarray]], np.ndarray] | None = None,
) -> np.ndarray:
    """Return what `run` gives for each row, by default its logits. The ranks share the work."""
    model.eval()
    local_rows = [rows[index] for index in rank_indices(len(rows), args)]
    title = "Reading the texts" if len(local_rows) >= _ROWS_WORTH_PROGRESS else None
    with training_autocast(args):
        found = in_batches(run or TorchBackend(model).logits, tokenizer, local_rows, batch_budget(model.device), title)
    return np.array(gather_in_order(list(found)))


def text_logits(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, rows: Sequence[Encoded], args: TrainingArguments
) -> np.ndarray:
    """Return the logits of whole texts, pooled over their windows as `Predictor` pools them."""
    windows = Windows.of_model(model.config, tokenizer)
    found = run_in_windows(partial(distributed_predict, model, tokenizer, args=args), rows, windows)
    return np.array(list(map(windows.pool, found))).reshape(len(rows), model.config.num_labels)


class ClassifierTrainer(Trainer):
    """Trains on the label's term and the `others`, and scores the validation rows by the task's metrics."""

    def __init__(
        self,
        model: PreTrainedModel,
        args: TrainingArguments,
        tokenizer: PreTrainedTokenizerBase,
        label: LabelTerm,
        others: Sequence[Term[LabelledRow]],
        head_learning_rate: float | None,
        train: Sequence[LabelledRow],
        validation: Sequence[LabelledRow] = (),
    ):
        self.label, terms = label, [label, *others]
        super().__init__(
            model,
            args,
            terms=terms,
            score=self._scores,
            head_learning_rate=head_learning_rate,
            data_collator=Collator.for_model(model, args, partial(padded_inputs, tokenizer), terms),
            train_dataset=train,
            eval_dataset=validation or None,
            processing_class=tokenizer,
        )

    def _scores(self, rows: Sequence[LabelledRow]) -> dict[str, float]:
        logits = self.label.unscale(text_logits(self.model, self.processing_class, rows, self.args))
        scores = score(logits, self.label.target_array(rows), self.label.schema)
        plain = {name: value for name, value in scores.items() if isinstance(value, float)}
        return {**plain, "score": selection_score(scores)}
