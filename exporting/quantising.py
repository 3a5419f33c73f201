"""int8 matrix products, wherever a layer's inputs can bear it."""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import Tensor, nn

_LEVELS = 255
_LARGEST_ERROR = 0.2  # MiniLM stays under 0.13; BERT-base has three layers from 0.3 to 0.7.


@torch.no_grad()
def rounding_errors(model: nn.Module, example: dict[str, Tensor]) -> dict[nn.Linear, float]:
    """For each linear layer over pieces, the mean relative change in its output when its input is rounded to int8."""
    errors, is_piece = {}, example["attention_mask"].bool()

    def record(layer: nn.Linear, given: tuple, output: Tensor) -> None:
        states = given[0]
        if states.shape[:-1] == is_piece.shape:
            step = (states.max().clamp(min=0) - states.min().clamp(max=0)) / _LEVELS
            change = ((states / step).round() * step - states)[is_piece] @ layer.weight.T
            errors[layer] = float((change.norm(dim=1) / output[is_piece].norm(dim=1)).mean())

    hooks = [layer.register_forward_hook(record) for layer in model.modules() if isinstance(layer, nn.Linear)]
    model(**example)
    for hook in hooks:
        hook.remove()
    return errors


def fragile_weights(model: nn.Module, example: dict[str, Tensor]) -> list[np.ndarray]:
    """One scale serves a whole batch, so a few huge activations, as BERT-base has at [SEP], round the rest to zero."""
    errors = rounding_errors(model, example)
    return [layer.weight.detach().numpy().T for layer, error in errors.items() if error > _LARGEST_ERROR]


def write_int8(graph: onnx.ModelProto, path: Path, kept_weights: list[np.ndarray]) -> None:
    """Products with `kept_weights` stay in full precision. They are found by value, since exporting renames them."""
    kept = {
        stored.name
        for stored in graph.graph.initializer
        for weight in kept_weights
        if tuple(stored.dims) == weight.shape and np.array_equal(onnx.numpy_helper.to_array(stored), weight)
    }
    quantize_dynamic(
        graph,
        path,
        op_types_to_quantize=["MatMul", "Attention"],
        nodes_to_exclude=[node.name for node in graph.graph.node if kept.intersection(node.input)],
        per_channel=True,
        reduce_range=True,  # With weights of seven bits, sums cannot overflow on processors that lack VNNI.
        weight_type=QuantType.QInt8,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
