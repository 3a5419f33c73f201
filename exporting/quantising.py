"""Quantise a graph's matrix products to int8, except in layers whose inputs would lose too much."""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.quantization.quant_utils import add_pre_process_metadata
from torch import Tensor, nn

_LEVELS = 255
_MAX_ERROR = 0.2  # All of MiniLM's layers stay under 0.13. Three of BERT-base's are between 0.3 and 0.7.


@torch.no_grad()
def rounding_errors(model: nn.Module, example: dict[str, Tensor]) -> dict[nn.Linear, float]:
    """Return the mean relative change in each linear layer's output when its input is rounded to int8.

    Only the layers that run on every token are measured.
    """
    errors, is_token = {}, example["attention_mask"].bool()

    def record(layer: nn.Linear, arguments: tuple, output: Tensor) -> None:
        activations = arguments[0]
        if activations.shape[:-1] == is_token.shape:
            step = (activations.max().clamp(min=0) - activations.min().clamp(max=0)) / _LEVELS
            change = ((activations / step).round() * step - activations)[is_token] @ layer.weight.T
            errors[layer] = float((change.norm(dim=1) / output[is_token].norm(dim=1)).mean())

    hooks = [layer.register_forward_hook(record) for layer in model.modules() if isinstance(layer, nn.Linear)]
    model(**example)
    for hook in hooks:
        hook.remove()
    return errors


def sensitive_weights(model: nn.Module, example: dict[str, Tensor]) -> list[np.ndarray]:
    """Return the weights of the layers that must stay in full precision.

    All activations of a batch are quantised with one scale. A few huge ones, such as BERT-base has at `[SEP]`, would
    therefore round the rest to zero.
    """
    errors = rounding_errors(model, example)
    return [layer.weight.detach().numpy().T for layer, error in errors.items() if error > _MAX_ERROR]


def write_int8(graph: onnx.ModelProto, path: Path, fp32_weights: list[np.ndarray]) -> None:
    """Quantise the graph and write it. Matrix products with `fp32_weights` stay in full precision."""
    # Exporting renames the weights, so they are found by value.
    fp32_names = {
        tensor.name
        for tensor in graph.graph.initializer
        for weight in fp32_weights
        if tuple(tensor.dims) == weight.shape and np.array_equal(onnx.numpy_helper.to_array(tensor), weight)
    }
    add_pre_process_metadata(graph)  # Otherwise the quantiser tells the user to optimise the graph, which is our job.
    quantize_dynamic(
        graph,
        path,
        op_types_to_quantize=["MatMul", "Attention"],
        nodes_to_exclude=[node.name for node in graph.graph.node if fp32_names.intersection(node.input)],
        per_channel=True,
        reduce_range=True,  # With 7-bit weights, sums cannot overflow on processors that lack VNNI.
        weight_type=QuantType.QInt8,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
