"""Run a PyTorch model for the torch-free decoders."""

from typing import Any

import numpy as np
import torch

from .parsing_vlgbert import Scorer


def tree_scores(output: Any, relations: list[str] | None) -> tuple[np.ndarray, np.ndarray | None]:
    """A model's arc logits, and the best relation of every arc between two words."""
    arc_logits = output.arc_logits.detach().cpu().numpy()
    if not relations:
        return arc_logits, None
    logits = output.relation_logits.detach()
    if "root" in relations:
        logits = logits.index_fill(-1, torch.tensor([relations.index("root")], device=logits.device), float("-inf"))
    return arc_logits, logits.argmax(dim=-1).cpu().numpy()


def torch_scorer(model: Any) -> Scorer:
    if getattr(model, "syntax", None) is None:
        raise ValueError(f"{model.name_or_path or 'This model'} has no syntax head, so it cannot parse.")

    @torch.no_grad()
    def score(inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
        output = model(**{name: torch.from_numpy(array).to(model.device) for name, array in inputs.items()})
        return tree_scores(output, model.config.syntax_relations)

    return score


def problem_type(config: Any) -> str:
    return config.problem_type or ("regression" if config.num_labels == 1 else "single_label_classification")


def label_scores(logits: np.ndarray, config: Any) -> np.ndarray:
    """Probabilities, or for regression the values themselves."""
    if problem_type(config) == "regression":
        return logits
    values = torch.from_numpy(logits)
    return (values.sigmoid() if problem_type(config) == "multi_label_classification" else values.softmax(-1)).numpy()
