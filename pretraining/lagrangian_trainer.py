"""`AugmentedLagrangianTrainer`: the one Trainer, given an `Objective`'s terms and a plan of inputs."""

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
from vlgbert.heads_vlgbert import torch_scorer
from vlgbert.inference.torch_backend import batch_budget
from vlgbert.parsing_vlgbert import Tokenizer, build_inputs, parse_words
from vlgbert.pretraining.inputs import InputPlan, PretrainingExample
from vlgbert.pretraining.objective import Objective, Setup
from vlgbert.pretraining.paired.pair_inputs import PairInputs
from vlgbert.pretraining.paired.pairs import Pairs
from vlgbert.pretraining.terms import all_terms
from vlgbert.syntax.scoring import attachment_scores, count_attachments, count_tags
from vlgbert.tags_vlgbert import FIELDS
from vlgbert.training.batching import Collator
from vlgbert.training.terms import Batch, Term
from vlgbert.training.trainer import Trainer, own_share, use_one_gpu

_LOADER_FLAGS = ("num_workers", "pin_memory", "persistent_workers", "prefetch_factor", "multiprocessing_context")


@dataclass
class _RunPositions:
    """The current epoch's positions in the plan. It asks for the epoch, since wrappers lose `set_epoch`."""

    length: int
    epoch: Callable[[], int]

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.epoch() * self.length, (self.epoch() + 1) * self.length))


def _inputs(tokenizer: Tokenizer, scene_size: int, forests: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
    inputs = build_inputs(tokenizer, [forest.words for forest in forests])
    length = inputs["input_ids"].shape[1]
    if any(forest.second_start for forest in forests):
        starts = np.array([forest.second_start or length for forest in forests])
        inputs["token_type_ids"] = (np.arange(length) >= starts[:, None]) * inputs["attention_mask"]
    if scene_size:  # Even where a batch has none, since every rank must use the same weights.
        seen = {row * length + at: own for row, forest in enumerate(forests) for at, own in forest.seen.items()}
        inputs["scene_positions"] = np.array(list(seen), int)
        inputs["scene_features"] = np.array(list(seen.values()), np.float32).reshape(-1, scene_size)
    return {**inputs, "cut_sentences": np.array(sum(forest.is_cut for forest in forests))}


def _collate(collator: Collator[PretrainingExample], items: Sequence[list[PretrainingExample]]) -> Batch:
    return collator([forest for item in items for forest in item])


class AugmentedLagrangianTrainer(Trainer):
    """Trains a `VLGBertForSyntaxPrediction`. Other arguments are those of `transformers.Trainer`.

    Args:
        train_dataset: Sentences by index, each with `words`, `heads` and `relations`. So is `eval_dataset`.
        processing_class: The tokenizer.
        objective: The terms of the loss.
        domain_words: Words to mask more often than others.
        head_learning_rate: The rate for what lies above the encoder.
        table: What the visual head learns. Without one, the model keeps the grounding that it has.
        pairs: Texts with what they show, which an epoch holds beside the sentences. `eval_pairs` score matching.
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
        chosen = [term for term in all_terms() if term.weight_in(objective) and term.applies_to(model)]
        if lacking := [term.head for term in chosen if term.head and getattr(model, term.head, None) is None]:
            raise VLGBertError(
                f"The objective needs a head that the model lacks, {lacking[0]!r}; "
                "set config.syntax_head, config.masked_word_head or config.extra_heads."
            )
        if objective.max_seq_length > (positions := model.config.positions):
            raise VLGBertError(f"--max_seq_length can be at most {positions} for this model.")
        if pairs is None and any(term.matches for term in chosen):
            raise VLGBertError("--contrastive_weight and --alignment_weight need --pairs.")
        if pooler := getattr(model.base_model, "pooler", None):
            pooler.requires_grad_(False)
        setup = Setup(model, processing_class, args, objective, domain_words, table, pairs)
        terms = [term(setup) for term in chosen]
        self._eval_pairs = PairInputs(eval_pairs, processing_class, objective) if eval_pairs else None
        self._matching = [term(replace(setup, pairs=eval_pairs)) for term in chosen if term.matches and eval_pairs]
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
        inputs = partial(_inputs, processing_class, model.config.scene_size * objective.sees_scenes)
        self._collator = Collator.suiting(model, args, inputs, terms)
        others = PairInputs(pairs, processing_class, objective) if pairs else None
        super().__init__(
            model,
            args,
            terms=terms,
            score=self._scores,
            head_learning_rate=head_learning_rate,
            data_collator=partial(_collate, self._collator),
            train_dataset=self._plan(train_dataset, seed=seed, step_size=self._step_size, others=others),
            processing_class=processing_class,
            **kwargs,
        )
        self._cut_sentences = torch.zeros((), dtype=torch.long, device=args.device)

    @property
    def multipliers(self) -> Tensor:
        """Lambda, one entry for each column of A."""
        kept = (term.state_dict().get("multipliers") for term in self.terms)
        zeros = torch.zeros(self.model.config.max_position_embeddings, device=self.args.device)
        return next((tensor for tensor in kept if tensor is not None), zeros)

    @multipliers.setter
    def multipliers(self, values: Tensor) -> None:
        super().load_state_dict({**super().state_dict(), "multipliers": values})

    @property
    def mu(self) -> float:
        return self.objective.mu_at(self.state.global_step)

    @property
    def cut_sentences(self) -> int:
        return int(self._cut_sentences)

    def new_train_dataloader(self) -> DataLoader:
        length = len(self.train_dataset)
        positions = _RunPositions(length, lambda: self.state.global_step * self._step_size // length)
        flags = {name: getattr(self.args, f"dataloader_{name}") for name in _LOADER_FLAGS}
        size, collate = self.args.train_batch_size, self.data_collator
        return self.accelerator.prepare(
            DataLoader(self.train_dataset, size, sampler=positions, collate_fn=collate, **flags)
        )

    def get_batch_samples(self, epoch_iterator: Iterator[Batch], num_batches: int, device: object) -> tuple[list, None]:
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        self._cut_sentences += self.total(torch.stack([batch["cut_sentences"] for batch in batches]).sum())
        return batches, None

    def state_dict(self) -> dict[str, Tensor]:
        return {**super().state_dict(), "cut_sentences": self._cut_sentences.cpu()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        super().load_state_dict(state)
        self._cut_sentences = state["cut_sentences"].to(self.args.device)

    def _scores(self, sentences: Sequence[Sentence]) -> dict[str, float]:
        """Of trees, or without them each head's loss; and of matching, with nothing masked."""
        scores = {}
        if sentences and self.objective.syntax_weight:
            scores = self._attachment_scores(sentences)
        elif sentences:
            scores = self._means(self._plan(sentences, seed=0), [t for t in self.terms if getattr(t, "head", None)])
        if self._matching:
            scores.update(self._means(self._plan((), seed=0, preparers=(), others=self._eval_pairs), self._matching))
        return scores

    def _attachment_scores(self, sentences: Sequence[Sentence]) -> dict[str, float]:
        own = [sentences[index] for index in own_share(len(sentences), self.args)]
        scorer, budget = torch_scorer(self.model), batch_budget(self.args.device)
        trees = parse_words(scorer, self.processing_class, self.model.config, [s["words"] for s in own], budget=budget)
        scores = attachment_scores(*self.total(torch.tensor(count_attachments(own, trees))).tolist())
        for name in sorted(set(FIELDS).intersection(self.model.config.word_tags or ())):
            right, given = self.total(torch.tensor(count_tags(own, trees, name))).tolist()
            scores.update({name: right / given} if given else {})
        return scores

    def _means(self, plan: InputPlan, terms: Sequence[Term[PretrainingExample]]) -> dict[str, float]:
        """Of what the terms log, where they have anything to count."""
        own, size = own_share(len(plan), self.args), self.args.eval_batch_size
        collator = replace(self._collator, terms=terms, long_rows=False)
        sums: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for start in range(0, len(own), size):
            batch = send_to_device(_collate(collator, [plan[i] for i in own[start : start + size]]), self.args.device)
            output = self.run_model(self.model, batch)
            for term in terms:
                logs = term.loss_and_logs(output, batch)[1]
                sums.update({name: value.item() for name, value in logs.items()})
                counts.update(dict.fromkeys(logs, int(term.count(batch))))
        shares = gather_object([(sums, counts)])
        names: Counter[str] = sum((own_counts for _, own_counts in shares), Counter())
        return {name: sum(own_sums[name] for own_sums, _ in shares) / count for name, count in names.items()}
