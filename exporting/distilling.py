"""Distil a model into fewer and narrower layers, on texts that need no labels."""

import copy
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from vlgbert.corpora.examples import Text
from vlgbert.exporting.narrowing import encoder_layers, narrow
from vlgbert.heads_vlgbert import HeadInputs
from vlgbert.hub.loading import gains_from_bfloat16
from vlgbert.hub.scratch import scratch_folder
from vlgbert.inference.encoding import Encoded, encode_texts, first_text, padded_inputs, words_of
from vlgbert.inference.predictor import Predictor
from vlgbert.inference.torch_backend import on_device
from vlgbert.parsing_vlgbert import pad
from vlgbert.segmentation_vlgbert import split_sentences
from vlgbert.tags_vlgbert import Tagset
from vlgbert.training.batching import Collator
from vlgbert.training.cpu_kernels import cpu_kernels
from vlgbert.training.runs import default_device, training_arguments
from vlgbert.training.terms import Batch, Term
from vlgbert.training.trainer import Trainer

BATCH = 16
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 5, 200, 1500
_UNITS_KEPT, _SAMPLED_TEXTS = 1 / 3, 256
_RATE_AT_WIDTH_ONE = 0.15  # Wider layers need a lower one.
_SCHEDULE = {"warmup_steps": 0.05, "adam_beta2": 0.98, "logging_steps": 100, "save_strategy": "no"}


class Lesson(NamedTuple):
    encoded: Encoded
    word_positions: list[int]


def with_layers(model: PreTrainedModel, count: int) -> PreTrainedModel:
    """A copy with evenly spaced layers, from the first to the last."""
    student = copy.deepcopy(model)
    kept = np.linspace(0, model.config.num_hidden_layers - 1, count).round().astype(int).tolist()
    name, layers = encoder_layers(student)
    student.base_model.set_submodule(name, nn.ModuleList(layers[index] for index in kept))
    student.config.num_hidden_layers = count
    if kinds := getattr(student.config, "layer_types", None):
        student.config.layer_types = [kinds[index] for index in kept]
    return student


def _encode(model: PreTrainedModel, batch: Batch) -> ModelOutput:
    names = ("input_ids", "attention_mask", "token_type_ids", "packing")
    return model.base_model.encode(*map(batch.get, names))


def _divergence(ours: Tensor, theirs: Tensor) -> Tensor:
    """The mean over rows, in which a column at minus infinity counts for nothing."""
    ours, theirs = (logits.float().clamp(min=-1e4).log_softmax(dim=-1) for logits in (ours, theirs))
    return functional.kl_div(ours, theirs, log_target=True, reduction="sum") / max(1, len(ours))


def _relative_error(ours: Tensor, theirs: Tensor) -> Tensor:
    return functional.mse_loss(ours.float(), theirs.float()) / theirs.float().square().mean().clamp(min=1e-6)


class ImitationTerm(Term[Lesson]):
    """The teacher's last states, and what each head reads from them. The visual head follows the states."""

    name = "imitation"

    def __init__(self, student: PreTrainedModel, teacher: PreTrainedModel):
        self._student, self._teacher = student, teacher
        self._tag_columns = list(Tagset(teacher.config.word_tags or {}).columns.values())

    def targets(self, rows: Sequence[Lesson]) -> dict[str, np.ndarray]:
        return {"word_positions": pad([row.word_positions for row in rows], 0)}

    def _word_logits(self, model: PreTrainedModel, given: HeadInputs) -> Iterator[Tensor]:
        yield from (logits for logits in model.syntax.read(given).values() if logits is not None)
        if getattr(model, "tags", None):
            tags = model.tags.read(given)["tag_logits"]
            yield from (tags[..., columns] for columns in self._tag_columns)

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        student, teacher, mask = self._student, self._teacher, batch["attention_mask"]
        taught = _encode(teacher, batch)
        ours, theirs = output.last_hidden_state, taught.last_hidden_state
        losses = [_relative_error(ours[mask.bool()], theirs[mask.bool()])]
        if hasattr(teacher, "classifier"):
            # Whole logits, not probabilities: `--precision` reads their size too. A regressor's bias is its mean.
            own, wanted = (
                model.classifier(model.normalize(model.pool(encoded, mask))) - teacher.classifier.bias
                for model, encoded in ((student, output), (teacher, taught))
            )
            losses.append(4 * _relative_error(own, wanted))
        if teacher.syntax is not None:
            positions = batch["word_positions"]
            heads = teacher.syntax(theirs, positions, torch.zeros_like(positions))[0].argmax(dim=-1)
            own_logits = self._word_logits(student, HeadInputs(ours, positions, heads))
            wanted_logits = self._word_logits(teacher, HeadInputs(theirs, positions, heads))
            weight = 0.2 if hasattr(teacher, "classifier") else 1
            pairs = zip(own_logits, wanted_logits, strict=True)
            losses += [weight * _divergence(own[positions > 0], wanted[positions > 0]) for own, wanted in pairs]
        return len(mask) * torch.stack(losses).sum()


class _EncoderTrainer(Trainer):
    def run_model(self, model: object, batch: Batch) -> ModelOutput:
        with self.accelerator.autocast():
            return _encode(self.model, batch)

    @contextmanager
    def _saving_on_sigterm(self) -> Iterator[None]:
        yield  # It takes minutes, and keeps nothing to resume from.


def _sentence_runs(texts: Sequence[Text]) -> Iterator[str]:
    """A parser reads a few sentences at a time."""
    generator = random.Random(0)
    for text in map(first_text, texts):
        sentences = split_sentences(text)
        while run := sentences[: generator.randint(1, 3)]:
            yield text[run[0][0][0] : run[-1][-1][1]]
            del sentences[: len(run)]


def _inputs(tokenizer: PreTrainedTokenizerBase, rows: Sequence[Lesson]) -> dict[str, np.ndarray]:
    return padded_inputs(tokenizer, [row.encoded for row in rows])


def distil(source: Predictor, texts: Sequence[Text], layers: int, max_steps: int | None) -> PreTrainedModel:
    texts = texts if source.classifies else list(_sentence_runs(texts))
    encoded = encode_texts(source.tokenizer, texts, with_offsets=True)[0]
    lessons = [Lesson(row, words_of(text, row).positions) for text, row in zip(texts, encoded, strict=True)]
    student, teacher = with_layers(source.model, layers), copy.deepcopy(source.model).requires_grad_(False)
    sample = random.Random(0).sample(lessons, min(len(lessons), _SAMPLED_TEXTS))
    inputs = (on_device(_inputs(source.tokenizer, [row]), student) for row in sample)
    narrow(student, inputs, round(_UNITS_KEPT * student.config.intermediate_size))
    student.get_input_embeddings().requires_grad_(False)  # Or words that the file lacks would be left behind.
    for dropout in (part for part in student.modules() if isinstance(part, nn.Dropout)):
        dropout.p = 0.0
    settings = {
        "max_steps": max_steps or min(max(_FEWEST_STEPS, _EPOCHS * len(lessons) // BATCH), _MOST_STEPS),
        "learning_rate": _RATE_AT_WIDTH_ONE / max(384, source.stored.width),
        "per_device_train_batch_size": BATCH,
        "bf16": gains_from_bfloat16(default_device(), source.stored),
    }
    with scratch_folder() as folder:
        args = training_arguments({**_SCHEDULE, **settings}, folder)
        terms = [ImitationTerm(student, teacher.to(args.device))]
        collator = Collator.suiting(student, args, partial(_inputs, source.tokenizer), terms)
        trainer = _EncoderTrainer(student, args, terms=terms, score=dict, data_collator=collator, train_dataset=lessons)
        with cpu_kernels(teacher, args):
            trainer.train()
    return trainer.accelerator.unwrap_model(student, keep_fp32_wrapper=False).cpu().eval()
