"""Prune an encoder's feed-forward units, which account for two thirds of its matrix products."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from vlgbert.backbones_vlgbert import encoder_layers

_RIDGE_PENALTY = 1e-3  # Relative to the kept units' mean sum of squares.


def _keep_units(up: nn.Linear, down: nn.Linear, gram: Tensor, count: int) -> None:
    """Keep the `count` units that affect the output most, and let them approximate the others by ridge regression.

    Args:
        up, down: The projections into the units and out of them, which are changed in place.
        gram: The Gram matrix of the units' activations. scikit-learn's `Ridge` would need the activations themselves,
            which are too many to keep.
    """
    importance = gram.diagonal() * down.weight.square().sum(dim=0)
    kept = importance.topk(count).indices.sort().values
    # The penalty is on both sides of the equations, so each kept unit predicts exactly itself.
    kept_by_all = gram[kept].double()
    kept_by_all[:, kept] += _RIDGE_PENALTY * gram.diagonal()[kept].mean() * torch.eye(count)
    coefficients = torch.linalg.solve(kept_by_all[:, kept], kept_by_all)
    down.weight = nn.Parameter(down.weight @ coefficients.T.float())
    # A gated layer has two rows for each unit.
    rows = torch.arange(up.out_features).view(-1, down.in_features)[:, kept].flatten()
    for name, values in list(up.named_parameters()):
        setattr(up, name, nn.Parameter(values[rows]))
    up.out_features, down.in_features = len(rows), count


@torch.no_grad()
def narrow(model: PreTrainedModel, inputs: Iterable[dict[str, Tensor]], count: int) -> None:
    """Prune each layer to `count` units, chosen by their activations on `inputs`, which must have no padding."""
    # In every backbone, a layer's last two linear modules are the feed-forward projections.
    projections = [
        [module for module in layer.modules() if isinstance(module, nn.Linear)][-2:]
        for layer in encoder_layers(model)[1]
    ]
    grams = {down: torch.zeros(down.in_features, down.in_features) for _, down in projections}

    def record(down: nn.Linear, arguments: tuple[Tensor]) -> None:
        activations = arguments[0].flatten(end_dim=-2)
        grams[down].addmm_(activations.T, activations)

    hooks = [down.register_forward_pre_hook(record) for down in grams]
    for batch in inputs:
        model.base_model(**batch)
    for hook in hooks:
        hook.remove()
    for up, down in projections:
        _keep_units(up, down, grams[down], count)
    model.config.intermediate_size = count
