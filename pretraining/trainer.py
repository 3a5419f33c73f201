"""`AugmentedLagrangianTrainer`: the one Trainer, given an `Objective`'s terms and a plan of inputs."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments

from vlgbert.corpora.treebanks import Sentence
from vlgbert.errors import VLGBertError
from vlgbert.grounding.table import LookupTable
from vlgbert.heads_vlgbert import torch_scorer
from vlgbert.inference.torch_backend import batch_budget
from vlgbert.parsing_vlgbert import Tokenizer, build_inputs, parse_words
from vlgbert.pretraining.inputs import Forest, InputPlan
from vlgbert.pretraining.objective import Objective, Setup
from vlgbert.pretraining.terms import all_terms
from vlgbert.syntax.scoring import attachment_scores, count_attachments
from vlgbert.training.batching import Collator
from vlgbert.training.cpu_kernels import attends_per_input
from vlgbert.training.terms import Batch
from vlgbert.training.trainer import Trainer, own_share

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


def _inputs(tokenizer: Tokenizer, forests: Sequence[Forest]) -> dict[str, np.ndarray]:
    cut = np.array(sum(forest.is_cut for forest in forests))
    return {**build_inputs(tokenizer, [forest.words for forest in forests]), "cut_sentences": cut}


def _collate(collator: Collator[Forest], items: Sequence[list[Forest]]) -> Batch:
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
        **kwargs: object,
    ):
        self.objective = objective = objective or Objective()
        chosen = [term for term in all_terms() if term.weight_in(objective) and term.applies_to(model)]
        if lacking := [term.head for term in chosen if term.head and getattr(model, term.head, None) is None]:
            raise VLGBertError(
                f"The objective needs a head that the model lacks, {lacking[0]!r}; "
                "set config.syntax_head, config.masked_word_head or config.extra_heads."
            )
        if objective.max_seq_length > (positions := model.config.max_position_embeddings):
            raise VLGBertError(f"--max_seq_length can be at most {positions} for this model.")
        model.bert.pooler.requires_grad_(False)
        terms = [term(Setup(model, processing_class, args, objective, domain_words, table)) for term in chosen]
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
        collator = Collator(partial(_inputs, processing_class), terms, attends_per_input(model, args))
        super().__init__(
            model,
            args,
            terms=terms,
            score=self._attachment_scores if objective.syntax_weight else self._mean_losses,
            head_learning_rate=head_learning_rate,
            data_collator=partial(_collate, collator),
            train_dataset=self._plan(train_dataset, seed=seed, step_size=self._step_size),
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

    def _attachment_scores(self, sentences: Sequence[Sentence]) -> dict[str, float]:
        own = [sentences[index] for index in own_share(len(sentences), self.args)]
        scorer, budget = torch_scorer(self.model), batch_budget(self.args.device)
        trees = parse_words(scorer, self.processing_class, self.model.config, [s["words"] for s in own], budget=budget)
        return attachment_scores(*self.total(torch.tensor(count_attachments(own, trees))).tolist())

    def _mean_losses(self, sentences: Sequence[Sentence]) -> dict[str, float]:
        """For a model without syntax, the loss of each head."""
        plan, terms = self._plan(sentences, seed=0), [term for term in self.terms if getattr(term, "head", None)]
        own, size = own_share(len(plan), self.args), self.args.eval_batch_size
        sums = torch.zeros(len(terms), 2, dtype=torch.float64)
        for start in range(0, len(own), size):
            batch = send_to_device(self.data_collator([plan[i] for i in own[start : start + size]]), self.args.device)
            output = self.run_model(self.model, batch)
            sums += torch.tensor([[float(term.summed_loss(output, batch)), int(term.count(batch))] for term in terms])
        totals = self.total(sums.float()).tolist()
        return {f"{term.name}_loss": loss / max(1, count) for term, (loss, count) in zip(terms, totals, strict=True)}
