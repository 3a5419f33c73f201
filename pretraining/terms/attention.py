"""Hold one attention head to the dependency tree, by Eq. 4 on that head's own matrix."""

from torch import Tensor
from transformers.utils import ModelOutput

from vlgbert.configuration_vlgbert import VLGBertConfig
from vlgbert.pretraining.objective import Objective, TermContext
from vlgbert.pretraining.terms.lagrangian import ConstraintTerm
from vlgbert.training.terms import IGNORED, Batch


def default_tree_head(config: VLGBertConfig) -> list[int]:
    """Return the layer and the head to hold to the tree: the first head, two thirds of the way up.

    It learns the tree faster there than higher up, and disturbs the embeddings less. A layer with a sliding window
    cannot reach `[CLS]`, so the nearest one below it without a window is taken.
    """
    kinds = getattr(config, "layer_types", None) or ["full_attention"] * config.num_hidden_layers
    lower = kinds[: 2 * len(kinds) // 3]
    return [max((layer for layer, kind in enumerate(lower) if kind == "full_attention"), default=0), 0]


def attention_targets(batch: Batch) -> Tensor:
    """Return [rows, tokens]: for each token, the first token of its word's head, or 0, which is `[CLS]`, for a root.

    Tokens before the first word and after the last word's first token are `IGNORED`.
    """
    positions, heads = batch["word_positions"], batch["heads"]
    tokens = positions.new_ones(batch["input_ids"].shape[1]).cumsum(dim=0) - 1
    words_begun = ((positions[:, None, :] <= tokens[:, None]) & (positions[:, None, :] > 0)).sum(dim=2)
    token_heads = heads.gather(1, (words_begun - 1).clamp(min=0))
    targets = positions.gather(1, (token_heads - 1).clamp(min=0)) * (token_heads > 0)
    is_outside = (words_begun == 0) | (tokens > positions.amax(dim=1, keepdim=True)) | (token_heads == IGNORED)
    return targets.masked_fill(is_outside, IGNORED)


class AttentionTerm(ConstraintTerm):
    """Eq. 4 with A as the head's attention, and a multiplier for each token position. --syntax_weight scales it too."""

    name, prefix = "attention", "attention_"

    def __init__(self, context: TermContext):
        super().__init__(context)
        config = context.model.config
        config.tree_attention = config.tree_attention or default_tree_head(config)

    @classmethod
    def weight_in(cls, objective: Objective) -> float:
        return objective.syntax_weight * objective.attention_weight

    def logits(self, output: ModelOutput) -> Tensor:
        return output.attention_logits

    def heads(self, batch: Batch) -> Tensor:
        return attention_targets(batch)
