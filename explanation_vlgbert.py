"""Why a classifier gave a label: words, phrases, the tree and grounded concepts, as plain data."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .parsing_vlgbert import LocatedWords, adjacency, locate_words, pad, read_trees
from .relevance_vlgbert import relevance
from .scoring_vlgbert import label_scores, problem_type, tree_scores
from .trees_vlgbert import subtrees

# (model, inputs, label id or None) -> (the model's output, the label id explained, each piece's contribution)
Attribution = Callable[[Any, dict[str, torch.Tensor], int | None], tuple[Any, int, torch.Tensor]]

_PHRASES = 5
_LONGEST_PHRASE = 8


def find_label(config: Any, label: str | int) -> int:
    """By name, whatever its case; an integer that is no label's name is an index."""
    for same in (str, lambda name: str(name).strip().casefold()):
        if found := [index for index, name in config.id2label.items() if same(name) == same(label)]:
            return found[0]
    if isinstance(label, int) and label in config.id2label:
        return label
    raise ValueError(f"The model has no label {label!r}. Its labels are {list(config.id2label.values())}.")


def read_text(
    model: Any, tokenizer: Any, text: str | Sequence[str]
) -> tuple[str, dict[str, torch.Tensor], LocatedWords]:
    """The text as shown (a pair as two paragraphs), the inputs that `predict` would use, and their words."""
    parts = [text] if isinstance(text, str) else list(text)
    encoding = tokenizer(*parts, truncation=True, split_special_tokens=True, return_offsets_mapping=True)
    shifts = [len(parts[0]) + 2 if part else 0 for part in encoding.sequence_ids()]
    offsets = [(start + by, end + by) for (start, end), by in zip(encoding.pop("offset_mapping"), shifts, strict=True)]
    shown = "\n\n".join(parts)
    words = locate_words(shown, offsets)
    inputs = {name: torch.tensor([values], dtype=torch.long, device=model.device) for name, values in encoding.items()}
    if getattr(model, "syntax", None) is not None:
        inputs["word_positions"] = torch.from_numpy(pad([words.positions], 0)).to(model.device)
    return shown, inputs, words


def sum_by_word(piece_scores: Sequence[float], words: LocatedWords) -> list[float]:
    """A piece that two words share is split between them."""
    sharers = Counter(piece for pieces in words.pieces for piece in pieces)
    return [sum(piece_scores[piece] / sharers[piece] for piece in pieces) for pieces in words.pieces]


def explain_text(
    model: Any,
    tokenizer: Any,
    text: str | Sequence[str],
    label: str | int | None = None,
    attribution: Attribution = relevance,
    method: str = "relevance",
) -> dict[str, Any]:
    """Explain `label`, by default the predicted one. docs/explain.md describes the result."""
    config = model.config
    shown, inputs, located = read_text(model, tokenizer, text)
    output, label_id, piece_scores = attribution(model, inputs, None if label is None else find_label(config, label))
    scores = label_scores(output.logits.detach().double().cpu().numpy(), config)[0]
    sentence_of = np.repeat(range(len(located.sentence_lengths)), located.sentence_lengths).tolist()
    concepts = getattr(tokenizer, "concepts", {})
    words = [
        {
            "text": shown[start:end],
            "start": start,
            "end": end,
            "sentence": sentence,
            "contribution": contribution,
            # A word in several pieces was not read through a grounded row, whatever it spells.
            "concept": concepts.get(tokenizer.normalize(shown[start:end]).lower())
            if concepts and len(pieces) == 1
            else None,
        }
        for (start, end), pieces, sentence, contribution in zip(
            located.spans, located.pieces, sentence_of, sum_by_word(piece_scores.tolist(), located), strict=True
        )
    ]
    arcs, matrix = _tree(output, config, located) if "word_positions" in inputs and words else ([], None)
    is_regression = problem_type(config) == "regression"
    return {
        "text": shown,
        "label": config.id2label[label_id],
        "score": float(scores[label_id]),
        "predicted_label": config.id2label[int(scores.argmax())],
        "probabilities": None if is_regression else {config.id2label[i]: float(p) for i, p in enumerate(scores)},
        "method": method,
        "words": words,
        "phrases": top_phrases(shown, words, [arc["head"] for arc in arcs]),
        "arcs": arcs,
        "adjacency": matrix,
        "unread_words": located.unread,
    }


def _tree(output: Any, config: Any, words: LocatedWords) -> tuple[list[dict[str, Any]], list[list[float]]]:
    arc_logits, relation_ids = tree_scores(output, config.syntax_relations)
    first_relations = None if relation_ids is None else relation_ids[0]
    arcs: list[dict[str, Any]] = []
    for tree in read_trees(arc_logits[0], first_relations, config.syntax_relations, words.sentence_lengths):
        start = len(arcs)
        for head, relation, confidence in zip(tree.heads, tree.relations, tree.confidences, strict=True):
            arc = {"dependent": len(arcs) + 1, "head": head and head + start, "relation": relation}
            arcs.append({**arc, "confidence": confidence})
    return arcs, adjacency(arc_logits[0].astype(np.float64)).round(4).tolist()


def rank_subtrees(contributions: Sequence[float], heads: Sequence[int]) -> list[tuple[int, list[int]]]:
    """Short unbroken subtrees that do not overlap, as (top word, members), strongest first.

    Dividing by the root of the length lets a phrase beat its best word only if its other words help too.
    """
    candidates = [
        (top, members)
        for top, members in enumerate(subtrees(heads))
        if len(members) == members[-1] - members[0] + 1 <= _LONGEST_PHRASE
    ]
    candidates.sort(key=lambda pair: -sum(contributions[word] for word in pair[1]) / len(pair[1]) ** 0.5)
    chosen: list[tuple[int, list[int]]] = []
    taken: set[int] = set()
    for top, members in candidates:
        if taken.isdisjoint(members):
            chosen.append((top, members))
            taken.update(members)
    return chosen


def top_phrases(text: str, words: Sequence[dict[str, Any]], heads: Sequence[int]) -> list[dict[str, Any]]:
    contributions = [word["contribution"] for word in words]
    phrases: list[dict[str, Any]] = [
        {
            "text": text[words[members[0]]["start"] : words[members[-1]]["end"]],
            "words": [word + 1 for word in members],
            "head": top + 1,
            "contribution": sum(contributions[word] for word in members),
        }
        for top, members in rank_subtrees(contributions, heads)
    ]
    telling = [phrase for phrase in phrases if phrase["contribution"] > 0 and any(map(str.isalnum, phrase["text"]))]
    return sorted(telling[:_PHRASES], key=lambda phrase: -phrase["contribution"])
