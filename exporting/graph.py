"""From a PyTorch model to one optimised ONNX graph that holds all its heads."""

import warnings
from pathlib import Path

import onnx
import torch
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.models.bert.modeling_bert import BertSelfAttention

from vlgbert.exporting.quantising import fragile_weights, write_int8
from vlgbert.heads_vlgbert import best_relations
from vlgbert.inference.onnx_backend import ASIDE_FILES

_RUNTIME_DOMAIN = "com.microsoft"
_OPSET = 18


class _FusedAttention(nn.Module):
    """Stands for a BERT layer's self-attention as ONNX Runtime's one operator, which its optimiser fails to find."""

    def __init__(self, attention: BertSelfAttention):
        super().__init__()
        parts = attention.query, attention.key, attention.value
        self.weight = nn.Parameter(torch.cat([part.weight for part in parts]).T.contiguous())
        self.bias = nn.Parameter(torch.cat([part.bias for part in parts]))
        self._heads = attention.num_attention_heads

    def forward(self, hidden_states: Tensor, attention_mask: Tensor, **_: object) -> tuple[Tensor, None]:
        inputs = hidden_states, self.weight, self.bias, (attention_mask[:, 0, 0] == 0).int()
        dtype, shape, heads = hidden_states.dtype, hidden_states.shape, {"num_heads": self._heads}
        return torch.onnx.ops.symbolic(
            "com.microsoft::Attention", inputs, heads, dtype=dtype, shape=shape, version=1
        ), None


class _AllHeads(nn.Module):
    def __init__(self, model: PreTrainedModel, input_names: list[str]):
        super().__init__()
        self.model, self._input_names = model, input_names

    def named_outputs(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        sees = getattr(self.model, "visual", None) is not None
        asked = {"output_visual": True} if sees and hasattr(self.model, "classifier") else {}
        output = self.model(**inputs, **asked)
        found = {name: output[name] for name in ("logits", "arc_logits") if name in output}
        if "relation_logits" in output:
            found["relation_ids"] = best_relations(output.relation_logits, self.model.config.syntax_relations)
        if "tag_logits" in output.get("extra", ()):
            found["tag_logits"] = output.extra["tag_logits"]
        if sees:
            found["visual"] = output.visual if asked else output.extra["visual"]
        return found

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named_outputs(dict(zip(self._input_names, inputs, strict=True))).values())


def write_graph(model: PreTrainedModel, example: dict[str, Tensor], path: Path, int8: bool) -> None:
    """`model` is used up. No axis of `example` may have length 1, which the exporter would take for fixed."""
    model.config.text_windows = None  # The graph reads one window, whatever its length.
    heads = _AllHeads(model, list(example)).eval()
    outputs = list(heads.named_outputs(example))
    fragile = fragile_weights(model, example) if int8 else []
    model.set_attn_implementation("eager")
    if getattr(model.config, "backbone", model.config.model_type) in ("bert", "roberta", "xlm-roberta"):
        for layer in model.base_model.encoder.layer:
            layer.attention.self = _FusedAttention(layer.attention.self)
    axes = tuple({0: "batch", 1: "words" if name == "word_positions" else "pieces"} for name in example)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "# The axis name")  # Inputs do share their axes.
        program = torch.onnx.export(
            heads,
            tuple(example.values()),
            dynamo=True,
            opset_version=_OPSET,
            verbose=False,
            input_names=list(example),
            output_names=outputs,
            dynamic_shapes=(axes,),
        )
    assert program is not None
    fusions = FusionOptions("bert")
    fusions.enable_skip_layer_norm = False  # See `onnx_backend._SLOWER_FUSIONS`.
    fusions.enable_gelu_approximation = int8  # Its error is far below that of quantising.
    # Level 0 keeps to fusions that hold on any machine. Each session adds those for its own.
    graph = optimize_model(program.model_proto, "bert", optimization_options=fusions, opt_level=0)
    if all(opset.domain != _RUNTIME_DOMAIN for opset in graph.model.opset_import):
        # For MPNet and ModernBERT, the optimiser uses these operators without declaring them.
        graph.model.opset_import.append(onnx.helper.make_opsetid(_RUNTIME_DOMAIN, 1))
    graph.topological_sort()
    for node in graph.model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this machine.
    if int8:
        write_int8(graph.model, path, fragile)
    else:
        onnx.save(graph.model, path)
    if aside := [name for name in outputs[1:] if name in ASIDE_FILES]:
        _set_outputs_aside(path, aside)


def _set_outputs_aside(path: Path, names: list[str]) -> None:
    """`names` are the graph's last outputs."""
    model = onnx.load(path)
    for name in reversed(names):
        addition = onnx.ModelProto()
        addition.graph.output.append(model.graph.output.pop())
        path.with_name(ASIDE_FILES[name]).write_bytes(addition.SerializeToString())
    onnx.save(model, path)
