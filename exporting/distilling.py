"""Distil a model into fewer and narrower layers, on texts that need no labels."""

import copy
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from vlgbert.backbones_vlgbert import encoder_layers
from vlgbert.corpora.examples import Text
from vlgbert.exporting.narrowing import narrow
from vlgbert.heads_vlgbert import has_head
from vlgbert.hub.loading import gains_from_bfloat16
from vlgbert.hub.scratch import scratch_folder
from vlgbert.inference.encoding import Encoded, encode_texts, first_text, padded_inputs, words_of
from vlgbert.inference.predictor import Predictor
from vlgbert.inference.torch_backend import all_heads_options, on_device
from vlgbert.parsing_vlgbert import pad
from vlgbert.segmentation_vlgbert import split_sentences
from vlgbert.tags_vlgbert import Tagset
from vlgbert.training.batching import Collator
from vlgbert.training.cpu_kernels import cpu_kernels
from vlgbert.training.runs import default_device, training_arguments
from vlgbert.training.terms import Batch, Term
from vlgbert.training.trainer import Trainer

_BATCH_SIZE = 16
_EPOCHS = 5
_MIN_STEPS = 200
_MOST_TOKENS = 800_000  # The limit is on tokens, so that long texts take no longer than short ones.
_SHARE_OF_UNITS_KEPT = 1 / 3
_TEXTS_FOR_NARROWING = 256
# Wider layers need a lower learning rate, so it is this number divided by the width.
_LEARNING_RATE_TIMES_WIDTH = 0.15
_MIN_WIDTH_FOR_LEARNING_RATE = 384
_TRAINING_ARGUMENTS = {"warmup_steps": 0.05, "adam_beta2": 0.98, "logging_steps": 100, "save_strategy": "no"}
# The weights of a classifier's losses. That of the hidden states is 1, as are those of a parser's trees and tags.
_LABEL_WEIGHT = 4
_CLASSIFIER_TREE_WEIGHT = 0.2


class DistillationExample(NamedTuple):
    """A text's model inputs, and the index of each word's first token."""

    encoded: Encoded
    word_positions: list[int]


def with_layers(model: PreTrainedModel, count: int) -> PreTrainedModel:
    """Return a copy of the model with `count` of its layers, evenly spaced from the first to the last."""
    student = copy.deepcopy(model)
    kept = np.linspace(0, model.config.num_hidden_layers - 1, count).round().astype(int).tolist()
    name, layers = encoder_layers(student)
    student.base_model.set_submodule(name, nn.ModuleList(layers[index] for index in kept))
    student.config.num_hidden_layers, student.config.tree_attention = count, None
    if layer_types := getattr(student.config, "layer_types", None):
        student.config.layer_types = [layer_types[index] for index in kept]
    return student


def _kl_divergence(student_logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """Return the mean KL divergence over rows. A column whose logits are minus infinity adds nothing."""
    student, teacher = (
        logits.float().clamp(min=-1e4).log_softmax(dim=-1) for logits in (student_logits, teacher_logits)
    )
    return functional.kl_div(student, teacher, log_target=True, reduction="sum") / max(1, len(student))


def _relative_error(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the mean squared error as a share of the teacher's mean square."""
    return functional.mse_loss(student.float(), teacher.float()) / teacher.float().square().mean().clamp(min=1e-6)


class ImitationTerm(Term[DistillationExample]):
    """The student's distance from the teacher's last hidden states, logits, arcs, relations and tags.

    The visual head needs no loss of its own, because it is a fixed function of the hidden states.
    """

    name = "imitation"

    def __init__(self, student: PreTrainedModel, teacher: PreTrainedModel):
        self._student, self._teacher = student, teacher
        self._tag_columns = list(Tagset(teacher.config.word_tags or {}).columns.values())

    def targets(self, rows: Sequence[DistillationExample]) -> dict[str, np.ndarray]:
        positions = pad([row.word_positions for row in rows], 0)
        # Relations are compared on the teacher's arcs, which are not known yet. Any `heads` keeps the forward pass
        # from scoring the relations of every possible arc.
        return {"word_positions": positions, "heads": np.zeros_like(positions)}

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        teacher, is_token = self._teacher, batch["attention_mask"].bool()
        target = teacher(**batch, **all_heads_options(teacher))
        classifies = "logits" in target
        losses = [_relative_error(output.last_hidden_state[is_token], target.last_hidden_state[is_token])]
        if classifies:
            # Compare logits rather than probabilities, because `--precision` also depends on their size.
            # The bias is taken off, since a regressor's is the mean of its targets and would dwarf the error.
            bias = teacher.classifier.bias
            losses.append(_LABEL_WEIGHT * _relative_error(output.logits - bias, target.logits - bias))
        if has_head(teacher, "syntax"):
            positions, heads = batch["word_positions"], target.arc_logits.argmax(dim=-1)
            weight, is_word = _CLASSIFIER_TREE_WEIGHT if classifies else 1, positions > 0
            for student_logits, teacher_logits in zip(
                self._word_logits(self._student, output, positions, heads),
                self._word_logits(teacher, target, positions, heads),
                strict=True,
            ):
                losses.append(weight * _kl_divergence(student_logits[is_word], teacher_logits[is_word]))
        return len(is_token) * torch.stack(losses).sum()

    def _word_logits(
        self, model: PreTrainedModel, output: ModelOutput, word_positions: Tensor, heads: Tensor
    ) -> Iterator[Tensor]:
        """Yield the logits of the words' arcs, of the relations of the arcs in `heads`, and of each kind of tag."""
        yield output.arc_logits
        if output.relation_logits is not None:
            yield model.syntax(output.last_hidden_state, word_positions, heads)[1]
        if has_head(model, "tags"):
            yield from (output.extra["tag_logits"][..., columns] for columns in self._tag_columns)


class _DistillationTrainer(Trainer):
    def run_model(self, model: Callable[..., ModelOutput], batch: Batch) -> ModelOutput:
        return super().run_model(partial(model, **all_heads_options(self.model)), batch)

    @contextmanager
    def _saving_on_sigterm(self) -> Iterator[None]:
        yield  # Distilling takes minutes, and keeps no checkpoint to resume from.


def _short_passages(texts: Sequence[Text]) -> Iterator[str]:
    """Split the texts into passages of one to three sentences, which is what a parser reads at a time."""
    generator = random.Random(0)
    for text in map(first_text, texts):
        sentences = split_sentences(text)
        while passage := sentences[: generator.randint(1, 3)]:
            start, end = passage[0][0][0], passage[-1][-1][1]
            yield text[start:end]
            del sentences[: len(passage)]


def _model_inputs(tokenizer: PreTrainedTokenizerBase, rows: Sequence[DistillationExample]) -> dict[str, np.ndarray]:
    return padded_inputs(tokenizer, [row.encoded for row in rows])


def _initial_student(source: Predictor, examples: Sequence[DistillationExample], layers: int) -> PreTrainedModel:
    """Return a copy of the source with fewer layers, fewer feed-forward units and no dropout."""
    student = with_layers(source.model, layers)
    sample = random.Random(0).sample(examples, min(len(examples), _TEXTS_FOR_NARROWING))
    inputs = (on_device(_model_inputs(source.tokenizer, [example]), student) for example in sample)
    narrow(student, inputs, round(_SHARE_OF_UNITS_KEPT * student.config.intermediate_size))
    # If the embeddings were trained, those of words that the texts lack would no longer fit the others.
    student.get_input_embeddings().requires_grad_(False)
    for module in student.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    return student


def distil(source: Predictor, texts: Sequence[Text], layers: int, max_steps: int | None) -> PreTrainedModel:
    """Return a student with `layers` narrow layers, trained to give the source's outputs on `texts`."""
    texts = texts if source.classifies else list(_short_passages(texts))
    encoded = encode_texts(source.tokenizer, texts, with_offsets=True)[0]
    examples = [
        DistillationExample(row, words_of(text, row).positions) for text, row in zip(texts, encoded, strict=True)
    ]
    student = _initial_student(source, examples, layers)
    teacher = copy.deepcopy(source.model).requires_grad_(False)
    epochs = min(_EPOCHS, _MOST_TOKENS / sum(len(row["input_ids"]) for row in encoded))
    settings = {
        **_TRAINING_ARGUMENTS,
        "max_steps": max_steps or max(_MIN_STEPS, int(epochs * len(examples) / _BATCH_SIZE)),
        "learning_rate": _LEARNING_RATE_TIMES_WIDTH / max(_MIN_WIDTH_FOR_LEARNING_RATE, source.stored.width),
        "per_device_train_batch_size": _BATCH_SIZE,
        "bf16": gains_from_bfloat16(default_device(), source.stored),
    }
    with scratch_folder() as folder:
        args = training_arguments(settings, folder)
        terms = [ImitationTerm(student, teacher.to(args.device))]
        collator = Collator.for_model(student, args, partial(_model_inputs, source.tokenizer), terms)
        trainer = _DistillationTrainer(
            student, args, terms=terms, score=dict, data_collator=collator, train_dataset=examples
        )
        with cpu_kernels(teacher, args):
            trainer.train()
    return trainer.accelerator.unwrap_model(student, keep_fp32_wrapper=False).cpu().eval()
