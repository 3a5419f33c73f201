"""`AugmentedLagrangianTrainer`: Eq. 4 as the loss, and Eq. 8 after each optimiser step."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from vlgbert.corpora.treebanks import Sentence
from vlgbert.errors import VLGBertError
from vlgbert.inference.encoding import batch_budget
from vlgbert.parsing_vlgbert import parse_words
from vlgbert.scoring_vlgbert import torch_scorer
from vlgbert.syntax.scoring import attachment_scores, count_attachments
from vlgbert.training.batching import InputPlan
from vlgbert.training.cpu_kernels import attends_per_input, cpu_kernels
from vlgbert.training.lagrangian import IGNORED, augmented_lagrangian, summed_cross_entropy, updated_multipliers
from vlgbert.training.objective import Objective
from vlgbert.training.resumable import ResumableTrainer

STATE_FILE = "multipliers.safetensors"
_COUNTS = ("words", "masked_pieces", "inputs")
# Each logged mean, and the count that it is a mean over.
_MEANS = {
    "task_loss": "words",
    "violation": "words",
    "relation_loss": "words",
    "uas": "words",
    "masked_word_loss": "masked_pieces",
    "distillation_loss": "inputs",
}
_TARGETS = ("relations", "masked_targets", "cut_sentences")


class _RunPositions(torch.utils.data.Sampler):
    """The current epoch's positions in the plan. It asks for the epoch, since wrappers lose `set_epoch`."""

    def __init__(self, length: int, epoch: Callable[[], int]):
        self._length, self._epoch = length, epoch

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        start = self._epoch() * self._length
        return iter(range(start, start + self._length))


class AugmentedLagrangianTrainer(ResumableTrainer):
    """Trains a `VLGBertForSyntaxPrediction`. Other arguments are those of `transformers.Trainer`.

    Args:
        train_dataset: Sentences by index, each with `words`, `heads` and `relations`. So is `eval_dataset`.
        processing_class: The tokenizer.
        objective: The terms of the loss.
        domain_words: Words to mask more often than others.
        head_learning_rate: The rate for what lies above the encoder.

    Attributes:
        multipliers: Lambda, one entry for each column of A, in fp32 and equal on all ranks.
    """

    def __init__(
        self,
        model: Any,
        args: Any,
        *,
        train_dataset: Sequence[Sentence],
        processing_class: Any,
        objective: Objective | None = None,
        domain_words: Collection[str] = (),
        **kwargs: Any,
    ):
        self.objective = objective = objective or Objective()
        for weight, head, name in (
            (objective.syntax_weight, model.syntax, "syntax_head"),
            (objective.masked_word_weight, model.cls, "masked_word_head"),
        ):
            if weight and head is None:
                raise VLGBertError(f"The objective needs a head that the model lacks; set config.{name}.")
        if objective.max_seq_length > model.config.max_position_embeddings:
            raise VLGBertError(
                f"--max_seq_length can be at most {model.config.max_position_embeddings} for this model."
            )
        model.bert.pooler.requires_grad_(False)
        self._step_size = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        seed = args.seed if args.data_seed is None else args.data_seed
        relations = model.config.syntax_relations
        plan = InputPlan(train_dataset, processing_class, relations, objective, seed, self._step_size, domain_words)
        collate = partial(plan.collate, long_rows=attends_per_input(model, args))
        super().__init__(
            model, args, data_collator=collate, train_dataset=plan, processing_class=processing_class, **kwargs
        )
        self.multipliers = torch.zeros(model.config.max_position_embeddings, device=args.device)
        self.cut_sentences = 0
        self._column_sums = torch.zeros_like(self.multipliers)
        self._step_words = torch.zeros((), device=args.device)
        self._since_log: dict[str, Tensor] = {}
        # Copied before any checkpoint is loaded, so that a resumed run has the same teacher.
        self._teacher = (
            copy.deepcopy(model.bert).eval().requires_grad_(False) if objective.distillation_weight else None
        )

    @property
    def mu(self) -> float:
        return self.objective.mu_at(self.state.global_step)

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        length = len(self.train_dataset)
        return _RunPositions(length, lambda: self.state.global_step * self._step_size // length)

    def count_targets(self, batch: dict[str, Tensor]) -> Tensor:
        words = (batch["heads"] != IGNORED).sum()
        others = [len(batch.get("masked_targets", ())), len(batch["input_ids"])]
        return torch.stack([words, *(words.new_full((), count) for count in others)])

    def batch_loss(self, model: Any, batch: dict[str, Tensor], counts: Tensor) -> Tensor:
        objective = self.objective
        words, masked_pieces, inputs = counts
        output = model(**{name: tensor for name, tensor in batch.items() if name not in _TARGETS})
        sums = dict(zip(_COUNTS, self.count_targets(batch), strict=True), cut_sentences=batch["cut_sentences"])
        loss = torch.zeros((), device=counts.device)
        if objective.syntax_weight:
            heads = batch["heads"]
            terms = augmented_lagrangian(output.arc_logits, heads, self.multipliers, self.mu, objective.task_loss)
            self._column_sums += terms.column_sums.detach()
            self._step_words = words
            sums.update(
                task_loss=terms.task, violation=terms.violation, uas=(output.arc_logits.argmax(-1) == heads).sum()
            )
            if output.relation_logits is not None:
                sums["relation_loss"] = summed_cross_entropy(output.relation_logits, batch["relations"])
            syntax_loss = terms.total + objective.relation_weight * sums.get("relation_loss", 0)
            loss = loss + objective.syntax_weight * syntax_loss / words
        if objective.masked_word_weight:
            sums["masked_word_loss"] = summed_cross_entropy(output.masked_word_logits, batch["masked_targets"])
            loss = loss + objective.masked_word_weight * sums["masked_word_loss"] / masked_pieces
        if self._teacher is not None:
            sums["distillation_loss"] = self._distance_from_teacher(self._teacher, output.last_hidden_state, batch)
            loss = loss + objective.distillation_weight * sums["distillation_loss"] / inputs
        for name, value in sums.items():
            self._since_log[name] = self._since_log.get(name, 0) + value.detach().float()
        return loss

    def _distance_from_teacher(self, teacher: Any, states: Tensor, batch: dict[str, Tensor]) -> Tensor:
        """One minus the cosine between the two encoders' mean states. Single states stay free to hold syntax."""
        with torch.no_grad(), self.accelerator.autocast(), cpu_kernels(teacher, self.args):
            target = teacher.encode(batch["input_ids"], None, None, batch["packing"]).last_hidden_state
        # Packing leaves padding at zero, so sums point the same way as means.
        return (1 - torch.cosine_similarity(states.float().sum(dim=1), target.float().sum(dim=1))).sum()

    def after_optimizer_step(self) -> None:
        column_sums = self.total(self._column_sums)
        if not self.accelerator.optimizer_step_was_skipped:
            limit = self.objective.multiplier_limit
            self.multipliers = updated_multipliers(self.multipliers, column_sums, self._step_words, self.mu, limit)
        self._column_sums = torch.zeros_like(column_sums)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if self._since_log and ("loss" in logs or "train_loss" in logs):
            self._count_cut_sentences()
            sums = dict(
                zip(self._since_log, self.total(torch.stack([*self._since_log.values()])).tolist(), strict=True)
            )
            logs.update({name: sums[name] / max(1, sums[count]) for name, count in _MEANS.items() if name in sums})
            if self.objective.syntax_weight:
                logs.update(multiplier_norm=self.multipliers.norm().item(), mu=self.mu)
            self._since_log = {}
        super().log(logs, *args, **kwargs)

    def _count_cut_sentences(self) -> None:
        self.cut_sentences += int(self.total(self._since_log.pop("cut_sentences", torch.zeros(()))))

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        self._count_cut_sentences()
        super()._save_checkpoint(model, trial)

    def save_own_state(self, checkpoint: Path) -> None:
        state = {"multipliers": self.multipliers.cpu(), "cut_sentences": torch.tensor(self.cut_sentences)}
        save_file(state, checkpoint / STATE_FILE)

    def load_own_state(self, checkpoint: Path) -> None:
        state = load_file(checkpoint / STATE_FILE)
        self.multipliers, self.cut_sentences = state["multipliers"].to(self.args.device), int(state["cut_sentences"])

    @torch.no_grad()
    def evaluate(self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval") -> dict:
        """UAS and LAS of decoded trees; for a model without syntax, the masked-word loss.

        The ranks share the sentences out, so that each is counted once.
        """
        sentences = self.eval_dataset if eval_dataset is None else eval_dataset
        self.model.eval()
        if self.objective.syntax_weight:
            own = [sentences[index] for index in self.own_share(len(sentences))]
            words = [sentence["words"] for sentence in own]
            scorer, budget = torch_scorer(self.model), batch_budget(self.args.device)
            trees = parse_words(scorer, self.processing_class, self.model.config, words, budget=budget)
            scores = attachment_scores(*self.total(torch.tensor(count_attachments(own, trees))).tolist())
        else:
            scores = {"masked_word_loss": self._masked_word_loss(sentences)}
        return self.report_evaluation(scores, metric_key_prefix)

    def _masked_word_loss(self, sentences: Sequence[Sentence]) -> float:
        plan = InputPlan(sentences, self.processing_class, None, self.objective, seed=0)
        own, size = self.own_share(len(plan)), self.args.eval_batch_size
        loss = count = 0.0
        for start in range(0, len(own), size):
            batch = self._prepare_inputs(plan.collate([plan[index] for index in own[start : start + size]]))
            output = self.model(**{name: tensor for name, tensor in batch.items() if name not in _TARGETS})
            loss += summed_cross_entropy(output.masked_word_logits, batch["masked_targets"]).item()
            count += len(batch["masked_targets"])
        loss, count = self.total(torch.tensor([loss, count])).tolist()
        return loss / max(1, count)
