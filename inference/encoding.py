"""Texts to padded inputs and to logits, for any sequence classifier."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from vlgbert.corpora.examples import Text
from vlgbert.parsing_vlgbert import batches_by_length, pad

Encoded = dict[str, Any]

_TEXTS_PER_CALL = 1000
_CPU_PIECES, _GPU_PIECES = 1024, 8192


def encode_texts(tokenizer: Any, texts: Sequence[Text], with_offsets: bool = False) -> tuple[list[Encoded], int]:
    """Each text's inputs, and how many texts were cut to `tokenizer.model_max_length`."""
    encoded: list[Encoded] = []
    cut = 0
    # In a user's text, "[SEP]" is five characters.
    options = {"split_special_tokens": True, "return_attention_mask": False, "verbose": False}
    for start in range(0, len(texts), _TEXTS_PER_CALL):
        part = list(texts[start : start + _TEXTS_PER_CALL])
        batch = tokenizer(part, truncation=True, return_offsets_mapping=with_offsets, **options)
        encoded += [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]
        full = [
            text for text, ids in zip(part, batch["input_ids"], strict=True) if len(ids) == tokenizer.model_max_length
        ]
        cut += (
            sum(len(ids) > tokenizer.model_max_length for ids in tokenizer(full, **options)["input_ids"]) if full else 0
        )
    return encoded, cut


def padded_inputs(tokenizer: Any, rows: Sequence[Encoded]) -> dict[str, np.ndarray]:
    inputs = {
        "input_ids": pad([row["input_ids"] for row in rows], tokenizer.pad_token_id),
        "attention_mask": pad([[1] * len(row["input_ids"]) for row in rows], 0),
    }
    if "token_type_ids" in rows[0]:
        inputs["token_type_ids"] = pad([row["token_type_ids"] for row in rows], 0)
    return inputs


def on_device(inputs: dict[str, np.ndarray], model: Any) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array).to(model.device) for name, array in inputs.items()}


def batch_budget(device: torch.device) -> int:
    """Pieces in one batch: few enough for a CPU's caches, or enough to keep a GPU busy."""
    return _CPU_PIECES if device.type == "cpu" else _GPU_PIECES


def logits_in_batches(
    run: Callable[[dict[str, np.ndarray]], np.ndarray],
    config: Any,
    tokenizer: Any,
    rows: Sequence[Encoded],
    budget: int,
) -> np.ndarray:
    """[rows, labels], in the order given, from batches of like length."""
    logits = np.zeros((len(rows), config.num_labels))
    for batch in batches_by_length([len(row["input_ids"]) for row in rows], budget):
        logits[batch] = run(padded_inputs(tokenizer, [rows[index] for index in batch]))
    return logits


@torch.no_grad()
def compute_logits(model: Any, tokenizer: Any, rows: Sequence[Encoded]) -> np.ndarray:
    def run(inputs: dict[str, np.ndarray]) -> np.ndarray:
        return model(**on_device(inputs, model)).logits.float().cpu().numpy()

    return logits_in_batches(run, model.config, tokenizer, rows, batch_budget(model.device))
