"""One record for each encoder architecture that VLG-BERT can be built on. This needs neither torch nor transformers."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Backbone:
    """Everything in which an architecture differs from the others.

    Args:
        class_prefix: How the names of its classes in transformers begin.
        positions_follow_padding: Whether position ids start after the padding token's id, as RoBERTa's do.
        has_bert_attention: Whether its layers have BERT's self-attention, which the CPU kernels and the ONNX export
            replace with faster ones.
        has_extra_settings: Whether it needs settings that `BertConfig` lacks and its `config.json` may leave out.
            Its stock configuration class then supplies them.
        derived_settings: Further settings to take from that class, as our name and the name of its attribute.
        hidden_dropout_settings: The settings that hold the dropout rate of hidden states.
        attention_dropout_settings: The settings that hold the dropout rate of attention weights.
        attention_module: The path from a layer to its self-attention.
        has_position_bias: Whether the encoder adds a bias for the tokens' distance to every attention score.
        attention_score_modules: The names of the modules that only shape attention weights, starting with those of
            the queries and the keys. Relevance propagation holds their outputs constant.
        fused_attention_module: The name of a linear layer that computes queries, keys and values together. Such a
            layer normalises its input first, and has rotary positions.
        fused_gate_module: The name of a linear layer that computes both factors of a gated feed-forward unit.
    """

    class_prefix: str
    positions_follow_padding: bool = False
    has_bert_attention: bool = False
    has_extra_settings: bool = False
    derived_settings: Mapping[str, str] = field(default_factory=dict)
    hidden_dropout_settings: tuple[str, ...] = ("hidden_dropout_prob",)
    attention_dropout_settings: tuple[str, ...] = ("attention_probs_dropout_prob",)
    attention_module: str = "attention.self"
    has_position_bias: bool = False
    attention_score_modules: tuple[str, ...] = ("query", "key")
    fused_attention_module: str | None = None
    fused_gate_module: str | None = None

    def dropout_config(self, hidden: float | None, attention: float | None) -> dict[str, float]:
        """Return the settings that give the model these dropout rates. A rate of None is left as it is."""
        rates = [(name, hidden) for name in self.hidden_dropout_settings]
        rates += [(name, attention) for name in self.attention_dropout_settings]
        return {name: rate for name, rate in rates if rate is not None}


# The keys are transformers' `model_type`.
BACKBONES = {
    "bert": Backbone("Bert", has_bert_attention=True),
    "roberta": Backbone("Roberta", positions_follow_padding=True, has_bert_attention=True),
    "xlm-roberta": Backbone("XLMRoberta", positions_follow_padding=True, has_bert_attention=True),
    "mpnet": Backbone(
        "MPNet",
        positions_follow_padding=True,
        attention_module="attention.attn",
        has_position_bias=True,
        attention_score_modules=("q", "k", "relative_attention_bias"),
    ),
    "modernbert": Backbone(
        "ModernBert",
        has_extra_settings=True,
        # The masked language modelling head is BERT's on every backbone, and reads `layer_norm_eps`.
        derived_settings={"sliding_window": "sliding_window", "layer_norm_eps": "norm_eps"},
        hidden_dropout_settings=("hidden_dropout_prob", "mlp_dropout"),
        attention_dropout_settings=("attention_probs_dropout_prob", "attention_dropout"),
        attention_module="attn",
        attention_score_modules=(),
        fused_attention_module="Wqkv",
        fused_gate_module="Wi",
    ),
}

# Classifiers of other architectures can be run too. These families number their positions as RoBERTa does.
_OTHERS_LIKE_ROBERTA = {"roberta", "camembert", "data2vec-text", "esm", "ibert", "longformer", "luke", "xmod"}


def first_position_id(model_type: str, pad_token_id: int) -> int:
    """Return the position id of an input's first token, for any of transformers' architectures."""
    if model_type in BACKBONES:
        follows_padding = BACKBONES[model_type].positions_follow_padding
    else:
        follows_padding = not _OTHERS_LIKE_ROBERTA.isdisjoint([model_type, *model_type.split("-")])
    return pad_token_id + 1 if follows_padding else 0


def backbone_name(config: object) -> str:
    """Return the `model_type` of the encoder that a configuration describes, whether VLG-BERT's or a stock one."""
    return getattr(config, "backbone", None) or getattr(config, "model_type", "")
