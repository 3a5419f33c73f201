"""Give emoji tokens of their own, where a vocabulary would read them all as one unknown token."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import chain

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from vlgbert.corpora.examples import Text
from vlgbert.logs import log

_EMOJI_BLOCKS = (range(0x2600, 0x27C0), range(0x1F300, 0x1F650), range(0x1F680, 0x1F700), range(0x1F90C, 0x1FB00))
_SKIN_TONES = "🏻🏼🏽🏾🏿"


def _unknown_symbols(characters: Iterable[str], tokenizer: PreTrainedTokenizerBase) -> list[str]:
    symbols = sorted({char for char in characters if unicodedata.category(char) == "So" or char in _SKIN_TONES})
    encoded = tokenizer(symbols, add_special_tokens=False)["input_ids"] if symbols else []
    return [symbol for symbol, ids in zip(symbols, encoded, strict=True) if ids == [tokenizer.unk_token_id]]


@torch.no_grad()
def add_emoji(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, texts: Iterable[Text]) -> None:
    """If the texts hold unknown emoji, add a token for every emoji, starting from the words of its Unicode name.

    The names let the model read even those emoji that its training texts lack.
    """
    found = _unknown_symbols({char for text in texts for char in "".join(text) if not char.isascii()}, tokenizer)
    if not found:
        return
    symbols = _unknown_symbols(chain(found, map(chr, chain(*_EMOJI_BLOCKS))), tokenizer)
    names = tokenizer([unicodedata.name(symbol).lower() for symbol in symbols], add_special_tokens=False)["input_ids"]
    known = model.get_input_embeddings().weight.detach().clone()
    uses = Counter(token for name in names for token in set(name))
    tokenizer.add_tokens(symbols)
    model.resize_token_embeddings(max(len(tokenizer), len(known)), mean_resizing=False)
    rows, centre = model.get_input_embeddings().weight, known.mean(dim=0)
    for index, name in zip(tokenizer.convert_tokens_to_ids(symbols), names, strict=True):
        # Words that many names share, such as "face" and "with", count for little.
        weights = known.new_tensor([math.log(1 + len(names) / uses[token]) for token in name])
        words = known[name] - centre
        meaning = weights @ words
        rows[index] = centre + meaning * words.norm(dim=1).mean() / meaning.norm().clamp(min=1e-12)
    log.info(f"The texts hold {len(found):,} emoji or symbols that the vocabulary lacks, so it gains a token for each.")
