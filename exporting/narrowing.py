"""Cut an encoder's feed-forward units, which take two thirds of its products."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

_RIDGE = 1e-3


def encoder_layers(model: PreTrainedModel) -> tuple[str, nn.ModuleList]:
    return next(pair for pair in model.base_model.named_modules() if isinstance(pair[1], nn.ModuleList))


def _keep_units(into: nn.Linear, out: nn.Linear, moments: Tensor, count: int) -> None:
    """The units that move the output most stay, and stand in for the others by least squares."""
    kept = (moments.diagonal() * out.weight.square().sum(dim=0)).topk(count).indices.sort().values
    with_all = moments[kept].double()
    with_all[:, kept] += _RIDGE * moments.diagonal()[kept].mean() * torch.eye(count)
    out.weight = nn.Parameter(out.weight @ torch.linalg.solve(with_all[:, kept], with_all).T.float())
    # A gated layer has two rows for each unit.
    rows = torch.arange(into.out_features).view(-1, out.in_features)[:, kept].flatten()
    for name, values in list(into.named_parameters()):
        setattr(into, name, nn.Parameter(values[rows]))
    into.out_features, out.in_features = len(rows), count


@torch.no_grad()
def narrow(model: PreTrainedModel, inputs: Iterable[dict[str, Tensor]], count: int) -> None:
    """Leave each layer `count` units, chosen by what they do on `inputs`, which must have no padding."""
    # In every backbone, a layer's last two products lead into the units and out of them.
    pairs = [[own for own in layer.modules() if isinstance(own, nn.Linear)][-2:] for layer in encoder_layers(model)[1]]
    moments = {out: torch.zeros(out.in_features, out.in_features) for _, out in pairs}

    def record(out: nn.Linear, given: tuple[Tensor]) -> None:
        units = given[0].flatten(end_dim=-2)
        moments[out].addmm_(units.T, units)

    hooks = [out.register_forward_pre_hook(record) for out in moments]
    for batch in inputs:
        model.base_model(**batch)
    for hook in hooks:
        hook.remove()
    for into, out in pairs:
        _keep_units(into, out, moments[out], count)
    model.config.intermediate_size = count
