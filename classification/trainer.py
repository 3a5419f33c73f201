"""The one Trainer, given the terms of fine-tuning."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments

from vlgbert.classification.metrics import score, selection_score
from vlgbert.classification.starting_model import FinetuneSettings
from vlgbert.classification.terms import KeptTreeTerm, LabelledRow, LabelTerm, add_own_trees
from vlgbert.corpora.schema import Schema
from vlgbert.inference.encoding import padded_inputs
from vlgbert.inference.torch_backend import compute_logits
from vlgbert.training.batching import Collator
from vlgbert.training.cpu_kernels import attends_per_input
from vlgbert.training.terms import Term
from vlgbert.training.trainer import Trainer, from_all_ranks, own_share


class ClassifierTrainer(Trainer):
    def __init__(
        self,
        model: PreTrainedModel,
        args: TrainingArguments,
        tokenizer: PreTrainedTokenizerBase,
        schema: Schema,
        options: FinetuneSettings,
        train: Sequence[LabelledRow],
        validation: Sequence[LabelledRow] | None = None,
    ):
        self.label = LabelTerm(schema, train, options.class_weights, args)
        keeps_trees = getattr(model, "syntax", None) is not None
        terms: list[Term[LabelledRow]] = [self.label, *[KeptTreeTerm(options.syntax_weight)] * keeps_trees]
        super().__init__(
            model,
            args,
            terms=terms,
            score=self._scores,
            head_learning_rate=options.head_learning_rate,
            data_collator=Collator(partial(padded_inputs, tokenizer), terms, attends_per_input(model, args)),
            train_dataset=train,
            eval_dataset=validation,
            processing_class=tokenizer,
        )
        if keeps_trees:
            add_own_trees(model, tokenizer, train, args)

    def logits(self, rows: Sequence[LabelledRow]) -> np.ndarray:
        """A regressor's are in the target's own units."""
        own = [rows[index] for index in own_share(len(rows), self.args)]
        logits = from_all_ranks(compute_logits(self.model.eval(), self.processing_class, own).tolist())
        return np.array(logits) * self.label.scale + self.label.centre

    def _scores(self, rows: Sequence[LabelledRow]) -> dict[str, float]:
        scores = score(self.logits(rows), self.label.targets(rows)["targets"], self.label.schema)
        plain = {name: value for name, value in scores.items() if isinstance(value, float)}
        return {**plain, "score": selection_score(scores)}
