"""Convert a PyTorch model to one optimised ONNX graph, with outputs for its labels, trees, tags and visual vectors."""

import warnings
from pathlib import Path

import onnx
import torch
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.models.bert.modeling_bert import BertSelfAttention

from vlgbert.architectures_vlgbert import BACKBONES, backbone_name
from vlgbert.exporting.quantising import sensitive_weights, write_int8
from vlgbert.exporting.static import StaticClassifier
from vlgbert.heads_vlgbert import best_relations
from vlgbert.inference.torch_backend import all_heads_options

_RUNTIME_DOMAIN = "com.microsoft"
_OPSET = 18
# The entries of a model's `extra` that become outputs of the graph.
_EXTRA_OUTPUTS = ("tag_logits", "visual")


class _FusedAttention(nn.Module):
    """A BERT layer's self-attention as ONNX Runtime's fused operator. Its optimiser does not find the pattern."""

    def __init__(self, attention: BertSelfAttention):
        super().__init__()
        projections = attention.query, attention.key, attention.value
        self.weight = nn.Parameter(torch.cat([layer.weight for layer in projections]).T.contiguous())
        self.bias = nn.Parameter(torch.cat([layer.bias for layer in projections]))
        self._head_count = attention.num_attention_heads

    def forward(self, hidden_states: Tensor, attention_mask: Tensor, **_: object) -> tuple[Tensor, None]:
        is_token = (attention_mask[:, 0, 0] == 0).int()
        attended = torch.onnx.ops.symbolic(
            f"{_RUNTIME_DOMAIN}::Attention",
            (hidden_states, self.weight, self.bias, is_token),
            {"num_heads": self._head_count},
            dtype=hidden_states.dtype,
            shape=hidden_states.shape,
            version=1,
        )
        return attended, None


class _ExportedModel(nn.Module):
    """A model whose `forward` takes and returns plain tuples of tensors, as the exporter needs."""

    def __init__(self, model: PreTrainedModel, input_names: list[str]):
        super().__init__()
        self.model, self._input_names = model, input_names

    def named_outputs(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the graph's outputs by name, in their order."""
        output = self.model(**inputs, **all_heads_options(self.model))
        outputs = {name: output[name] for name in ("logits", "arc_logits") if name in output}
        if "relation_logits" in output:
            outputs["relation_ids"] = best_relations(output.relation_logits, self.model.config.syntax_relations)
        extra = output.get("extra", {})
        return {**outputs, **{name: extra[name] for name in _EXTRA_OUTPUTS if name in extra}}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named_outputs(dict(zip(self._input_names, inputs, strict=True))).values())


def write_graph(model: PreTrainedModel, example: dict[str, Tensor], path: Path, int8: bool, plain: bool) -> None:
    """Write the model as an ONNX graph. The model is changed on the way, and cannot be used afterwards.

    Args:
        plain: Whether to keep to standard operators, and do without ONNX Runtime's faster ones.
    """
    model.config.text_windows = None  # The graph reads one window, whatever its length.
    exported = _ExportedModel(model, list(example)).eval()
    output_names = list(exported.named_outputs(example))
    fp32_weights = sensitive_weights(model, example) if int8 else []
    model.set_attn_implementation("eager")
    if not plain:
        _fuse_attention(model)
    graph = _traced(exported, example, output_names)
    if plain:
        del graph.graph.value_info[:]  # The quantiser transposes a weight, and would trip over its recorded shape.
    else:
        graph = _optimised(graph, int8)
    if int8:
        write_int8(graph, path, fp32_weights)
    else:
        onnx.save(graph, path)


def write_static_graph(student: StaticClassifier, example: dict[str, Tensor], path: Path) -> None:
    """Write a static student as an ONNX graph of standard operators."""
    onnx.save(_traced(student, example, ["logits"]), path)


def _traced(module: nn.Module, example: dict[str, Tensor], output_names: list[str]) -> onnx.ModelProto:
    """Return the graph of a module whose `forward` takes `*inputs`, for any batch size and length.

    No axis of the `example` inputs may have length 1, because the exporter would treat that length as fixed.
    """
    axes = tuple({0: "batch", 1: "words" if name == "word_positions" else "tokens"} for name in example)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "# The axis name")  # The inputs are meant to share their axes.
        program = torch.onnx.export(
            module,
            tuple(example.values()),
            dynamo=True,
            opset_version=_OPSET,
            verbose=False,
            input_names=list(example),
            output_names=output_names,
            dynamic_shapes=(axes,),
        )
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # These hold stack traces, which would reveal local paths.
    return graph


def _fuse_attention(model: PreTrainedModel) -> None:
    """Switch the model to the fused operator, where the backbone allows."""
    backbone = BACKBONES.get(backbone_name(model.config))
    if backbone and backbone.has_bert_attention:
        for layer in model.base_model.encoder.layer:
            layer.attention.self = _FusedAttention(layer.attention.self)


def _optimised(standard: onnx.ModelProto, int8: bool) -> onnx.ModelProto:
    """Return the graph with ONNX Runtime's fusions for transformers applied."""
    fusions = FusionOptions("bert")
    fusions.enable_skip_layer_norm = False  # See `onnx_backend._SLOWER_FUSIONS`.
    fusions.enable_gelu_approximation = int8  # Its error is far below that of quantising.
    # Level 0 applies only the fusions that suit every machine. Each session adds those for its own machine.
    graph = optimize_model(standard, "bert", optimization_options=fusions, opt_level=0)
    if all(opset.domain != _RUNTIME_DOMAIN for opset in graph.model.opset_import):
        # Without fused attention, the optimiser uses ONNX Runtime's operators but does not declare their domain.
        graph.model.opset_import.append(onnx.helper.make_opsetid(_RUNTIME_DOMAIN, 1))
    graph.topological_sort()
    return graph.model
