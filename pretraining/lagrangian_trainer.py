"""`AugmentedLagrangianTrainer`: the shared Trainer, set up with the terms of an `Objective` and an `InputPlan`."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from accelerate.utils import gather_object, send_to_device
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments

from vlgbert.corpora.formats.treebanks import Sentence
from vlgbert.errors import VLGBertError
from vlgbert.grounding.table import LookupTable
from vlgbert.heads_vlgbert import has_head, torch_scorer
from vlgbert.inference.torch_backend import batch_budget
from vlgbert.parsing_vlgbert import Tokenizer, build_inputs, parse_words
from vlgbert.pretraining.inputs import InputPlan, PretrainingExample
from vlgbert.pretraining.objective import Objective, PretrainingTerm, TermContext
from vlgbert.pretraining.paired.pair_inputs import PairInputs
from vlgbert.pretraining.paired.pairs import Pairs
from vlgbert.pretraining.terms import TERMS
from vlgbert.pretraining.terms.lagrangian import LagrangianTerm
from vlgbert.syntax.scoring import attachment_scores, count_attachments, count_tags
from vlgbert.tags_vlgbert import FIELDS
from vlgbert.training.batching import Collator
from vlgbert.training.terms import Batch, Term
from vlgbert.training.trainer import Trainer, rank_indices, use_one_gpu

_LOADER_FLAGS = ("num_workers", "pin_memory", "persistent_workers", "prefetch_factor", "multiprocessing_context")


@dataclass
class _EpochSampler:
    """Yields the indices of the current epoch in an `InputPlan`.

    It gets the epoch from a function, because the data loader's wrappers do not pass `set_epoch` on.
    """

    length: int
    epoch: Callable[[], int]

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.epoch() * self.length, (self.epoch() + 1) * self.length))


def _encoder_inputs(
    tokenizer: Tokenizer, feature_size: int, examples: Sequence[PretrainingExample]
) -> dict[str, np.ndarray]:
    """Return the padded inputs of the model. `feature_size` is 0 if it takes no visual input."""
    inputs = build_inputs(tokenizer, [example.words for example in examples])
    length = inputs["input_ids"].shape[1]
    if any(example.second_segment_start for example in examples):
        starts = np.array([example.second_segment_start or length for example in examples])
        inputs["token_type_ids"] = (np.arange(length) >= starts[:, None]) * inputs["attention_mask"]
    # A batch without visual features gets empty arrays, because DDP needs every rank to use the same parameters.
    if feature_size:
        features = {
            row * length + position: vector
            for row, example in enumerate(examples)
            for position, vector in example.visual_features.items()
        }
        inputs["scene_positions"] = np.array(list(features), int)
        inputs["scene_features"] = np.array(list(features.values()), np.float32).reshape(-1, feature_size)
    return {**inputs, "truncated": np.array(sum(example.is_truncated for example in examples))}


def _active_terms(objective: Objective, model: PreTrainedModel, has_pairs: bool) -> list[type[PretrainingTerm]]:
    """Return the classes of the terms that the objective turns on, after checking that they can be trained."""
    classes = [term for term in TERMS if term.weight_in(objective) and term.applies_to(model)]
    for term in classes:
        if term.head and not has_head(model, term.head):
            raise VLGBertError(
                f"The objective needs the head {term.head!r}, which the model lacks. "
                "Set config.syntax_head, config.masked_word_head or config.extra_heads."
            )
    if not has_pairs and any(term.needs_pairs for term in classes):
        raise VLGBertError("--contrastive_weight and --alignment_weight need --pairs.")
    return classes


def _collate(collator: Collator[PretrainingExample], items: Sequence[list[PretrainingExample]]) -> Batch:
    return collator([example for item in items for example in item])


class AugmentedLagrangianTrainer(Trainer):
    """Trains a `VLGBertForSyntaxPrediction`. Arguments not listed here are those of `transformers.Trainer`.

    Args:
        train_dataset: A sequence of sentences, each with `words`, `heads` and `relations`. `eval_dataset` is the same.
        processing_class: The tokenizer.
        objective: The weights and the settings of the loss's terms.
        domain_words: Words to mask more often than others.
        head_learning_rate: The learning rate of all parameters outside the encoder.
        table: The lookup table that the visual head learns. Without one, the model keeps the grounding that it has.
        pairs: Texts with their pictures or videos, which each epoch holds beside the sentences.
        eval_pairs: Held-out pairs, on which matching is scored.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        args: TrainingArguments,
        *,
        train_dataset: Sequence[Sentence],
        processing_class: PreTrainedTokenizerBase,
        objective: Objective | None = None,
        domain_words: Collection[str] = (),
        head_learning_rate: float | None = None,
        table: LookupTable | None = None,
        pairs: Pairs | None = None,
        eval_pairs: Pairs | None = None,
        **kwargs: object,
    ):
        use_one_gpu(args)
        self.objective = objective = objective or Objective()
        term_classes = _active_terms(objective, model, has_pairs=pairs is not None)
        if objective.max_seq_length > (positions := model.config.positions):
            raise VLGBertError(f"--max_seq_length can be at most {positions} for this model.")
        if pooler := getattr(model.base_model, "pooler", None):
            pooler.requires_grad_(False)
        context = TermContext(model, processing_class, args, objective, domain_words, table, pairs)
        terms = [term(context) for term in term_classes]
        self._eval_pairs = PairInputs(eval_pairs, processing_class, objective) if eval_pairs else None
        eval_context = replace(context, pairs=eval_pairs)
        self._matching_terms = [term(eval_context) for term in term_classes if term.needs_pairs and eval_pairs]
        self._step_size = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        self._plan = partial(
            InputPlan,
            tokenizer=processing_class,
            relations=model.config.syntax_relations,
            max_seq_length=objective.max_seq_length,
            sentences_per_input=objective.sentences_per_input,
            preparers=[term.prepare for term in terms],
        )
        seed = args.seed if args.data_seed is None else args.data_seed
        feature_size = model.config.scene_size if objective.has_visual_input else 0
        inputs = partial(_encoder_inputs, processing_class, feature_size)
        self._collator = Collator.for_model(model, args, inputs, terms)
        pair_inputs = PairInputs(pairs, processing_class, objective) if pairs else None
        super().__init__(
            model,
            args,
            terms=terms,
            score=self._scores,
            head_learning_rate=head_learning_rate,
            data_collator=partial(_collate, self._collator),
            train_dataset=self._plan(train_dataset, seed=seed, step_size=self._step_size, extra_examples=pair_inputs),
            processing_class=processing_class,
            **kwargs,
        )
        self._truncated_sentences = torch.zeros((), dtype=torch.long, device=args.device)

    @property
    def multipliers(self) -> Tensor:
        """The Lagrange multipliers, one for each column of the adjacency matrix. They are 0 without a syntax loss."""
        for term in self.terms:
            if isinstance(term, LagrangianTerm):
                return term.multipliers
        return torch.zeros(self.model.config.max_position_embeddings, device=self.args.device)

    @property
    def mu(self) -> float:
        """The penalty weight of Eq. 4 at the current step."""
        return self.objective.mu_at(self.state.global_step)

    @property
    def truncated_sentences(self) -> int:
        """How many times so far a sentence was truncated to `max_seq_length`."""
        return int(self._truncated_sentences)

    def new_train_dataloader(self) -> DataLoader:
        length = len(self.train_dataset)
        sampler = _EpochSampler(length, lambda: self.state.global_step * self._step_size // length)
        flags = {name: getattr(self.args, f"dataloader_{name}") for name in _LOADER_FLAGS}
        size, collate = self.args.train_batch_size, self.data_collator
        return self.accelerator.prepare(
            DataLoader(self.train_dataset, size, sampler=sampler, collate_fn=collate, **flags)
        )

    def get_batch_samples(self, epoch_iterator: Iterator[Batch], num_batches: int, device: object) -> tuple[list, None]:
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        self._truncated_sentences += self.sum_over_ranks(torch.stack([batch["truncated"] for batch in batches]).sum())
        return batches, None

    def state_dict(self) -> dict[str, Tensor]:
        return {**super().state_dict(), "cut_sentences": self._truncated_sentences.cpu()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        super().load_state_dict(state)
        self._truncated_sentences = state["cut_sentences"].to(self.args.device)

    def _scores(self, sentences: Sequence[Sentence]) -> dict[str, float]:
        """Return the parsing scores, or each head's loss if no parser is trained, and the scores of matching."""
        scores = {}
        if sentences and self.objective.syntax_weight:
            scores = self._parsing_scores(sentences)
        elif sentences:
            head_terms = [term for term in self.terms if isinstance(term, PretrainingTerm) and term.head]
            scores = self._mean_logs(self._plan(sentences, seed=0), head_terms)
        if self._matching_terms:
            unmasked_pairs = self._plan((), seed=0, preparers=(), extra_examples=self._eval_pairs)
            scores.update(self._mean_logs(unmasked_pairs, self._matching_terms))
        return scores

    def _parsing_scores(self, sentences: Sequence[Sentence]) -> dict[str, float]:
        """Return the attachment scores, and the accuracy of each tag field that the sentences have."""
        gold = [sentences[index] for index in rank_indices(len(sentences), self.args)]
        words = [sentence["words"] for sentence in gold]
        scorer, budget = torch_scorer(self.model), batch_budget(self.args.device)
        trees = parse_words(scorer, self.processing_class, self.model.config, words, budget=budget)
        scores = attachment_scores(*self.sum_over_ranks(torch.tensor(count_attachments(gold, trees))).tolist())
        for name in sorted(set(FIELDS).intersection(self.model.config.word_tags or ())):
            correct, tagged = self.sum_over_ranks(torch.tensor(count_tags(gold, trees, name))).tolist()
            if tagged:
                scores[name] = correct / tagged
        return scores

    def _mean_logs(self, plan: InputPlan, terms: Sequence[Term[PretrainingExample]]) -> dict[str, float]:
        """Return the mean of each figure that the terms log, over the plan's examples. One with no items is omitted."""
        indices, batch_size = rank_indices(len(plan), self.args), self.args.eval_batch_size
        collator = replace(self._collator, terms=terms, long_rows=False)
        sums: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for start in range(0, len(indices), batch_size):
            items = [plan[index] for index in indices[start : start + batch_size]]
            batch = send_to_device(_collate(collator, items), self.args.device)
            output = self.run_model(self.model, batch)
            for term in terms:
                logs = term.loss_and_logs(output, batch)[1]
                sums.update({name: value.item() for name, value in logs.items()})
                counts.update(dict.fromkeys(logs, int(term.count(batch))))
        by_rank = gather_object([(sums, counts)])
        total_counts: Counter[str] = sum((rank_counts for _, rank_counts in by_rank), Counter())
        return {name: sum(rank_sums[name] for rank_sums, _ in by_rank) / count for name, count in total_counts.items()}
