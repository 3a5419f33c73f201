"""What a head is, and those that pretraining has: the tree (Eq. 2), tags, the visual vector and masked words."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.models.bert.modeling_bert import BertOnlyMLMHead
from transformers.utils import ModelOutput

from .configuration_vlgbert import VLGBertConfig
from .parsing_vlgbert import Scorer, Scores

_FARTHEST_OFFSET = 12


class HeadInputs(NamedTuple):
    """The encoder's `states` [batch, tokens, width], and the arguments of `VLGBertForSyntaxPrediction.forward`."""

    states: Tensor
    word_positions: Tensor
    heads: Tensor | None = None
    masked_positions: Tensor | None = None
    attention_mask: Tensor | None = None
    token_type_ids: Tensor | None = None


class Head(nn.Module):
    """A module over the encoder, built from the configuration. `name` is its attribute on the model."""

    name: ClassVar[str]

    @classmethod
    def is_in(cls, config: VLGBertConfig) -> bool:
        return cls.name in (config.extra_heads or ())

    def read(self, given: HeadInputs) -> Mapping[str, Tensor | None]:
        """Its outputs by name."""
        raise NotImplementedError


def mean_state(states: Tensor, attention_mask: Tensor | None) -> Tensor:
    if attention_mask is None:
        return states.mean(dim=1)
    weights = attention_mask.unsqueeze(-1).to(states.dtype)
    return (states * weights).sum(dim=1) / weights.sum(dim=1)


class FixedLength(nn.Module):
    """A module, so that relevance can hold its divisor constant."""

    length = 10  # At 1, the layer above would need a far higher learning rate than the other heads.

    def forward(self, vectors: Tensor) -> Tensor:
        # ONNX Runtime cannot infer the shapes of `normalize`.
        return self.length * vectors * (vectors.square().sum(dim=-1, keepdim=True) + 1e-12).rsqrt()


class MaskedWordHead(BertOnlyMLMHead, Head):
    """BERT's own, run only on the masked tokens."""

    name = "cls"

    @classmethod
    def is_in(cls, config: VLGBertConfig) -> bool:
        return config.masked_word_head

    def read(self, given: HeadInputs) -> dict[str, Tensor]:
        if given.masked_positions is None:
            return {}
        return {"masked_word_logits": self(given.states.flatten(0, 1)[given.masked_positions])}


class VisualHead(Head):
    """A direction in the vision model's space: a word's from its first piece's state, a text's from its mean state."""

    name = "visual"

    def __init__(self, config: VLGBertConfig):
        super().__init__()
        self.linear, self.normalize = nn.Linear(config.hidden_size, config.visual_size), FixedLength()

    def forward(self, states: Tensor) -> Tensor:
        return self.normalize(self.linear(states).float()) / FixedLength.length

    def read(self, given: HeadInputs) -> dict[str, Tensor]:
        return {"visual": self(mean_state(given.states, given.attention_mask))}


def _features(config: VLGBertConfig) -> nn.Module:
    return nn.Sequential(nn.Linear(config.hidden_size, config.syntax_hidden_size), nn.GELU())


def _select(states: Tensor, indices: Tensor) -> Tensor:
    """Rows `indices` [batch, n] of `states` [batch, length, width]."""
    return states.gather(1, indices.unsqueeze(-1).expand(-1, -1, states.shape[-1]))


class PositionalArcScorer(nn.Module):
    """Eq. 2, `H W`. W has a column for each position, which counts either words or, `tokenwise`, tokens."""

    def __init__(self, config: VLGBertConfig):
        super().__init__()
        self.columns = nn.Linear(config.hidden_size, config.max_position_embeddings, bias=False)
        self._counts_tokens = config.syntax_head == "tokenwise"

    def forward(self, nodes: Tensor, positions: Tensor) -> Tensor:
        if self._counts_tokens:
            return nodes[:, 1:] @ nn.functional.embedding(positions, self.columns.weight).transpose(1, 2)
        return nn.functional.linear(nodes[:, 1:], self.columns.weight[: nodes.shape[1]])


class BiaffineArcScorer(nn.Module):
    """Scores each (dependent, head) pair from both words' states and the signed distance between them."""

    def __init__(self, config: VLGBertConfig):
        super().__init__()
        self.dependent = _features(config)
        self.head = _features(config)
        # Its bias is the affine term: how readily a word is anyone's head.
        self.bilinear = nn.Linear(config.syntax_hidden_size, config.syntax_hidden_size)
        self.offset = nn.Linear(config.syntax_hidden_size, 2 * _FARTHEST_OFFSET + 2)

    def forward(self, nodes: Tensor, positions: Tensor) -> Tensor:
        dependents = self.dependent(nodes[:, 1:])
        pairs = self.bilinear(dependents) @ self.head(nodes).transpose(1, 2)
        index = torch.arange(nodes.shape[1], device=nodes.device)
        buckets = (index - index[1:, None]).clamp(-_FARTHEST_OFFSET, _FARTHEST_OFFSET) + _FARTHEST_OFFSET + 1
        buckets = buckets * (index > 0)  # Bucket 0 is the root, which is equally near to every sentence.
        return pairs + self.offset(dependents).gather(2, buckets.expand(nodes.shape[0], -1, -1))


class RelationScorer(nn.Module):
    """Names an arc from its dependent, its head and their elementwise product."""

    def __init__(self, config: VLGBertConfig, relation_count: int):
        super().__init__()
        self.dependent = _features(config)
        self.head = _features(config)
        self.of_dependent = nn.Linear(config.syntax_hidden_size, relation_count)
        self.of_head = nn.Linear(config.syntax_hidden_size, relation_count, bias=False)
        self.of_pair = nn.Linear(config.syntax_hidden_size, relation_count, bias=False)

    def forward(self, nodes: Tensor, heads: Tensor | None) -> Tensor:
        dependents, candidates = self.dependent(nodes[:, 1:]), self.head(nodes)
        if heads is not None:
            chosen = _select(candidates, heads.clamp(min=0))
            return self.of_dependent(dependents) + self.of_head(chosen) + self.of_pair(dependents * chosen)
        weights = dependents.unsqueeze(2) * self.of_pair.weight + self.of_head.weight
        return torch.einsum("birk,bjk->bijr", weights, candidates) + self.of_dependent(dependents).unsqueeze(2)


class VLGBertSyntaxHead(Head):
    """Arcs and relations over words, each word standing for its first piece and `[CLS]` for the root."""

    name = "syntax"

    @classmethod
    def is_in(cls, config: VLGBertConfig) -> bool:
        return bool(config.syntax_head)

    def __init__(self, config: VLGBertConfig):
        super().__init__()
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.arcs = BiaffineArcScorer(config) if config.syntax_head == "biaffine" else PositionalArcScorer(config)
        self.relations = RelationScorer(config, len(config.syntax_relations)) if config.syntax_relations else None

    def forward(
        self, hidden_states: Tensor, word_positions: Tensor, heads: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """
        Args:
            hidden_states: [batch, pieces, width].
            word_positions: [batch, words], the index of each word's first piece; 0 pads.
            heads: [batch, words], the arcs to name. Without it, every possible arc is named.

        Returns:
            Arc logits [batch, words, 1 + words] in fp32, whose softmax is A, and relation logits:
            [batch, words, relations] for given heads, else [batch, words, 1 + words, relations].
        """
        root = torch.zeros_like(word_positions[:, :1])
        positions = torch.cat([root, word_positions], dim=1)
        nodes = self.dropout(_select(hidden_states, positions))
        is_padding = torch.cat([root != 0, word_positions == 0], dim=1)
        arc_logits = self.arcs(nodes, positions).float().masked_fill(is_padding.unsqueeze(1), float("-inf"))
        return arc_logits, self.relations(nodes, heads) if self.relations else None

    def read(self, given: HeadInputs) -> dict[str, Tensor | None]:
        arc_logits, relation_logits = self(given.states, given.word_positions, given.heads)
        return {"arc_logits": arc_logits, "relation_logits": relation_logits}


class TagHead(Head):
    """The logits of a `Tagset`, from each word's first piece and the piece before it."""

    name = "tags"

    def __init__(self, config: VLGBertConfig):
        super().__init__()
        width, labels = config.syntax_hidden_size, config.word_tags or {}
        self.dropout, self.dense = nn.Dropout(config.hidden_dropout_prob), nn.Linear(2 * config.hidden_size, width)
        self.fields = nn.ModuleDict({name: nn.Linear(width, len(labels[name])) for name in sorted(labels)})

    def read(self, given: HeadInputs) -> dict[str, Tensor]:
        places = given.word_positions, (given.word_positions - 1).clamp(min=0)
        states = torch.cat([_select(given.states, own) for own in places], dim=-1)
        features = nn.functional.gelu(self.dense(self.dropout(states)))
        return {"tag_logits": torch.cat([layer(features) for layer in self.fields.values()], dim=-1).float()}


def best_relations(logits: Tensor, relations: list[str]) -> Tensor:
    """The best relation of every arc, taken as one between two words."""
    is_root = torch.tensor([name == "root" for name in relations], device=logits.device)
    return logits.masked_fill(is_root, float("-inf")).argmax(dim=-1)


def tree_scores(output: ModelOutput, relations: list[str] | None) -> Scores:
    relation_ids = best_relations(output["relation_logits"].detach(), relations).cpu().numpy() if relations else None
    tags = output.get("extra", {}).get("tag_logits")
    return Scores(
        output["arc_logits"].detach().cpu().numpy(), relation_ids, None if tags is None else tags.detach().cpu().numpy()
    )


def torch_scorer(model: PreTrainedModel) -> Scorer:
    """Runs a PyTorch model for the decoders, which are free of torch."""
    if getattr(model, "syntax", None) is None:
        raise ValueError(f"{model.name_or_path or 'This model'} has no syntax head, so it cannot parse.")

    @torch.no_grad()
    def score(inputs: dict[str, np.ndarray]) -> Scores:
        output = model(**{name: torch.from_numpy(array).to(model.device) for name, array in inputs.items()})
        return tree_scores(output, model.config.syntax_relations)

    return score
