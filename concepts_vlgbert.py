"""Which thing a grounded word names in its sentence, if any: by how common each sense is, and by its definition."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from .heads_vlgbert import mean_state
from .parsing_vlgbert import batches_by_length, pad
from .segmentation_vlgbert import Span, align_pieces
from .tokenization_vlgbert import Concept, Rival

# What a sense's log-odds, its likeness to the sentence, and its likeness to the word's state there count for.
_WEIGHTS = (0.8, 7.0, 7.0)
_LEAST_PROBABILITY = 0.75
_A_NAME = Rival(odds=0.5, sense="the name of a company, a team, a product or a person")
_ARTICLES = ("a", "an", "the", "my", "your", "his", "its", "our", "their")
_CONTEXT_WORDS = 24  # On either side.


class Use(NamedTuple):
    """A grounded word at `span` of `context`, and its senses, the usual one first."""

    word: str
    context: str
    span: Span
    senses: list[Rival]


def find_use(tokenizer: PreTrainedTokenizerBase, text: str, sentence: Sequence[Span], index: int) -> Use | None:
    """None for a word that is not grounded, or whose capital, inside a sentence, makes it a name."""
    start, end = sentence[index]
    word = tokenizer.normalize(text[start:end]).lower()
    is_capital = text[start].isupper()
    is_first = not any(map(str.isalnum, text[sentence[0][0] : start]))
    if word not in tokenizer.concepts or (is_capital and not is_first):
        return None
    follows_article = index > 0 and text[slice(*sentence[index - 1])].lower() in _ARTICLES
    rivals = [rival for rival in tokenizer.rivals.get(word, ()) if not (follows_article and rival.get("is_verb"))]
    senses = [Rival(odds=1, sense=tokenizer.concepts[word]), *rivals, *[_A_NAME] * is_capital]
    near = sentence[max(0, index - _CONTEXT_WORDS) : index + _CONTEXT_WORDS + 1]
    return Use(word, text[near[0][0] : near[-1][1]], (start - near[0][0], end - near[0][0]), senses)


def _gloss(word: str, rival: Rival) -> str:
    return f"{word}: {rival['sense'] if isinstance(rival['sense'], str) else rival['sense']['definition']}"


@torch.no_grad()
def sense_evidence(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, uses: Sequence[Use]) -> list[Tensor]:
    """For each use, [senses, 3]: what `_WEIGHTS` weighs. The model reads the definitions, so no vector is stored."""
    glosses = [[_gloss(use.word, rival) for rival in use.senses] for use in uses]
    texts = sorted({text for use, own in zip(uses, glosses, strict=True) for text in (use.word, use.context, *own)})
    encoded = tokenizer(texts, truncation=True, split_special_tokens=True, return_offsets_mapping=True)
    offsets, states, means = dict(zip(texts, encoded["offset_mapping"], strict=True)), {}, {}
    for batch in batches_by_length(list(map(len, encoded["input_ids"]))):
        ids = torch.from_numpy(pad([encoded["input_ids"][index] for index in batch], -1)).to(model.device)
        found = model.base_model(input_ids=ids.clamp(min=0), attention_mask=ids >= 0).last_hidden_state.float().cpu()
        for index, own, mean in zip(batch, found, normalize(mean_state(found, ids.cpu() >= 0)), strict=True):
            states[texts[index]], means[texts[index]] = own, mean
    evidence = []
    for use, own in zip(uses, glosses, strict=True):
        definitions = torch.stack([means[gloss] for gloss in own])
        word = normalize(states[use.context][align_pieces(offsets[use.context], [use.span])[0]].sum(dim=0), dim=0)
        odds = torch.tensor([float(rival["odds"]) for rival in use.senses]).log()
        # Without the word alone taken off, its state would only vote for the usual sense again.
        evidence.append(
            torch.stack([odds, definitions @ means[use.context], definitions @ (word - means[use.word])], 1)
        )
    return evidence


def choose_concept(use: Use, evidence: Tensor) -> Concept | None:
    probability, best = (evidence @ torch.tensor(_WEIGHTS)).softmax(dim=0).max(dim=0)
    sense = use.senses[int(best)]["sense"]
    return None if isinstance(sense, str) or probability < _LEAST_PROBABILITY else sense


def concepts_in(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, text: str, sentences: Sequence[Sequence[Span]]
) -> list[Concept | None]:
    """One for each word of the sentences."""
    is_grounded = bool(getattr(tokenizer, "concepts", None))
    uses = [
        find_use(tokenizer, text, sentence, index) if is_grounded else None
        for sentence in sentences
        for index in range(len(sentence))
    ]
    open_uses = [use for use in uses if use and len(use.senses) > 1]
    chosen = map(choose_concept, open_uses, sense_evidence(model, tokenizer, open_uses) if open_uses else ())
    return [use and (next(chosen) if len(use.senses) > 1 else tokenizer.concepts[use.word]) for use in uses]
