"""Choose how a classifier reads long texts, and which of their windows it trains on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from vlgbert.classification.hyperparameters import HYPERPARAMETERS
from vlgbert.classification.label_terms import LabelledRow
from vlgbert.classification.linear_probe import Embeddings, LinearProbe
from vlgbert.corpora.examples import Text
from vlgbert.corpora.files import as_list
from vlgbert.corpora.tasks import Task
from vlgbert.inference.encoding import Encoded, encode_texts
from vlgbert.windows_vlgbert import Windows


def candidate_windows(tokenizer: PreTrainedTokenizerBase, rows: Sequence[Encoded], task: Task) -> list[Windows]:
    """Return the ways of reading that could suit these texts, the likeliest first.

    A model that learns from short texts looks for one such text inside a long one. Long training texts may be
    articles, or requests among other matter, and only cross-validation can tell which.
    """
    by_mean = Windows.of(tokenizer, tokenizer.model_max_length, "mean")
    if task.sentence_pooling is None:
        return [by_mean]
    by_sentence = replace(by_mean, pooling=task.sentence_pooling)
    if not rows:
        return [by_sentence]
    typical, longest = np.quantile([len(row["input_ids"]) for row in rows], [0.5, 0.99])
    if typical > HYPERPARAMETERS.short_text:
        return [by_mean, replace(by_sentence, longest=min(by_mean.longest, HYPERPARAMETERS.short_text))]
    return [replace(by_sentence, longest=min(by_mean.longest, max(HYPERPARAMETERS.short_text, int(np.ceil(longest)))))]


def with_rows(embeddings: Embeddings, vectors: Sequence[Tensor], key_windows: dict[int, int]) -> Embeddings:
    """Return the embeddings with these rows. Each is its key window's unit vector, or else its windows' mean."""
    rows = [
        by_window[key_windows[row]] if row in key_windows else by_window.mean(dim=0)
        for row, by_window in enumerate(vectors)
    ]
    stacked = torch.stack(rows) if rows else embeddings.names[:0]
    return replace(embeddings, rows=stacked, windows={row: vectors[row] for row in key_windows})


def find_key_windows(
    probe: LinearProbe, vectors: Sequence[Tensor], others: Embeddings, folds: np.ndarray, windows: Windows
) -> dict[int, int]:
    """Return, for each row with several windows, the one that speaks most for the row's label.

    The judge is a probe fitted on the other folds. One that had seen the row would favour its oddest sentence.
    It is fitted on single windows, so that it learns to pass over those that every class has.
    """
    long_rows = [row for row, by_window in enumerate(vectors) if len(by_window) > 1]
    if windows.pooling == "mean" or not long_rows:
        return {}
    truth = probe.memberships(probe.targets)
    wanted = truth - truth.mean(dim=1, keepdim=True)
    row_of_window = np.repeat(range(len(vectors)), list(map(len, vectors)))
    judge, window_folds = replace(probe, targets=probe.targets[row_of_window]), folds[row_of_window]
    embeddings, keys = replace(others, rows=torch.cat(list(vectors))), {}
    for fold in np.unique(folds[long_rows]):
        head = judge.fit(embeddings, torch.from_numpy((window_folds != fold) | (folds == fold).all()))
        keys.update({row: int((head(vectors[row]) @ wanted[row]).argmax()) for row in long_rows if folds[row] == fold})
    return keys


def training_windows(
    row: LabelledRow, tokenizer: PreTrainedTokenizerBase, windows: Windows, key_window: int | None
) -> list[LabelledRow]:
    """Return what to fine-tune on for this row: the row itself, its key window, or windows from all over it."""
    if len(row["input_ids"]) <= windows.longest:
        return [row]
    texts = _window_texts(row["text"], tokenizer, windows)
    count = min(len(texts), HYPERPARAMETERS.most_training_windows)
    chosen = [texts[i * len(texts) // count] for i in range(count)] if key_window is None else [texts[key_window]]
    encoded = encode_texts(tokenizer, chosen)[0]
    return [{**inputs, "text": text, "target": row["target"]} for text, inputs in zip(chosen, encoded, strict=True)]


def _window_texts(text: Text, tokenizer: PreTrainedTokenizerBase, windows: Windows) -> list[Text]:
    """Return each window as text, which is what the parser needs."""
    parts = as_list(text)
    encoding = tokenizer(*parts, split_special_tokens=True, return_offsets_mapping=True, verbose=False)
    offsets, part_of = encoding["offset_mapping"], encoding.sequence_ids()

    def covered(part: int, cut: Sequence[int]) -> str:
        spans = [offsets[position] for position in cut if part_of[position] == part]
        return parts[part][spans[0][0] : spans[-1][1]] if spans else ""

    cuts = windows.cut(encoding["input_ids"])
    return [covered(0, cut) if isinstance(text, str) else (covered(0, cut), covered(1, cut)) for cut in cuts]
