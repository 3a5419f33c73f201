"""A classifier while it is trained, and the encoded rows that it is trained on."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments

from vlgbert.classification.classifier_trainer import distributed_predict, text_logits
from vlgbert.classification.discriminant import LinearHead
from vlgbert.classification.hyperparameters import HYPERPARAMETERS
from vlgbert.classification.label_terms import LabelledRow, LabelTerm, labelled_rows
from vlgbert.classification.labelled_data import Splits
from vlgbert.classification.linear_probe import Embeddings
from vlgbert.corpora.examples import Examples, Text
from vlgbert.corpora.labels.class_names import as_sentences, rest_class
from vlgbert.corpora.splits import deal_folds
from vlgbert.corpora.tasks import Task
from vlgbert.heads_vlgbert import FixedLength
from vlgbert.inference.encoding import Encoded, encode_texts, encode_whole, run_in_windows
from vlgbert.inference.torch_backend import on_device, output_layer
from vlgbert.pooling_vlgbert import BACKGROUND_TEXTS
from vlgbert.windows_vlgbert import Windows


@dataclass(frozen=True)
class EncodedSplits:
    """The splits as model inputs, of any length.

    Args:
        names: By class id, a row for each class whose name or description has words.
        rest_class: The id of the class that means "none of the rest", if there is one.
        folds: Each training row's fold.
    """

    train: list[LabelledRow]
    validation: list[LabelledRow]
    test: list[LabelledRow]
    names: dict[int, LabelledRow]
    unlabelled: list[Encoded]
    rest_class: int | None
    folds: np.ndarray

    @classmethod
    def of(cls, splits: Splits, unlabelled: Sequence[Text], tokenizer: PreTrainedTokenizerBase, seed: int) -> Self:
        def encode(examples: Examples | None) -> list[LabelledRow]:
            return labelled_rows(examples, encode_whole(tokenizer, examples.texts), examples.schema) if examples else []

        sentences = as_sentences(splits.names)
        names = zip(sentences.items(), encode_texts(tokenizer, list(sentences.values()))[0], strict=True)
        return cls(
            train=encode(splits.train),
            validation=encode(splits.validation),
            test=encode(splits.test),
            names={index: {**row, "text": words, "target": index} for (index, words), row in names},
            unlabelled=encode_whole(tokenizer, unlabelled),
            rest_class=rest_class(splits.train.schema),
            folds=np.array(deal_folds(splits.train, HYPERPARAMETERS.folds, seed), int),
        )

    @property
    def can_cross_validate(self) -> bool:
        return len(np.unique(self.folds)) > 1


@dataclass(frozen=True)
class Classifier:
    """A model with what it takes to run it. The ranks of a distributed run share the work of each method."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    args: TrainingArguments
    label: LabelTerm

    @property
    def task(self) -> Task:
        return self.label.schema.task

    @property
    def windows(self) -> Windows:
        return Windows.of_model(self.model.config, self.tokenizer)

    def copy_to(self, device: torch.device | str) -> Self:
        return replace(self, model=copy.deepcopy(self.model).to(device))

    def logits(self, rows: Sequence[Encoded]) -> np.ndarray:
        """Return each row's logits, or a regressor's values in the target's own units."""
        return self.label.unscale(text_logits(self.model, self.tokenizer, rows, self.args))

    def embed(self, rows: Sequence[Encoded]) -> Tensor:
        """Return the pooled hidden state of each row, which must fit one window."""

        @torch.no_grad()
        def pool(inputs: dict[str, np.ndarray]) -> np.ndarray:
            return self.model(**on_device(inputs, self.model), output_pooled=True).pooled.float().cpu().numpy()

        found = distributed_predict(self.model, self.tokenizer, rows, self.args, pool)
        return torch.from_numpy(found).float().view(len(rows), self.model.config.hidden_size)

    def embed_windows(self, rows: Sequence[Encoded], windows: Windows) -> list[Tensor]:
        """Return for each row the unit embeddings of its windows."""
        found = run_in_windows(lambda parts: functional.normalize(self.embed(parts)).numpy(), rows, windows)
        return list(map(torch.from_numpy, found))

    def embed_names(self, names: dict[int, LabelledRow]) -> Tensor:
        """Return a unit embedding for each class, or zeros where it has no name in words."""
        embeddings = torch.zeros(len(self.label.schema.classes), self.model.config.hidden_size)
        embeddings[list(names)] = self.embed(list(names.values()))
        return functional.normalize(embeddings)

    def embed_background(self) -> Tensor:
        """Return the unit embeddings of a few unrelated texts."""
        return functional.normalize(self.embed(encode_texts(self.tokenizer, BACKGROUND_TEXTS)[0]))

    def get_head(self, input_length: float = FixedLength.length) -> LinearHead:
        """Return the output layer as a head on unit embeddings. Its own inputs have `input_length`."""
        weight, bias = (part.detach().cpu() for part in output_layer(self.model).parameters())
        return LinearHead(weight * input_length, bias.flatten() + weight @ self.model.centring.bias.detach().cpu())

    @torch.no_grad()
    def set_head(self, head: LinearHead, embeddings: Embeddings) -> None:
        """Make `head` the output layer, centred on the texts that it was fitted to."""
        centre = embeddings.centre
        self.model.centring.bias.copy_(-FixedLength.length * centre)
        output_layer(self.model).weight.copy_(head.weight / FixedLength.length)
        output_layer(self.model).bias.copy_(head(centre))
