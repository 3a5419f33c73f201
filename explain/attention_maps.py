"""Get any encoder's attention maps, by token or by word, in the form that BertViz shows."""

import torch
from torch import Tensor
from transformers import AutoModel, PreTrainedModel, PreTrainedTokenizerBase

from vlgbert.architectures_vlgbert import BACKBONES
from vlgbert.attention_vlgbert import with_attention_maps, word_attention
from vlgbert.corpora.examples import Text
from vlgbert.explanation_vlgbert import read_text, window_inputs
from vlgbert.hub.loading import load_complete, load_tokenizer, load_vlgbert_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.predictor import Predictor, checked
from vlgbert.inference.streaming import Model, as_predictor


@torch.no_grad()
def attention_maps(model: Model, text: Text, *, words: bool = False) -> tuple[tuple[Tensor, ...], list[str]]:
    """Return each layer's attention weights, of shape [1, heads, tokens, tokens], and the tokens.

    Show them with `bertviz.head_view(*attention_maps(model, text))`.

    Args:
        model: A VLG-BERT, any other classifier, or a plain backbone.
        words: Give words in place of tokens. The first token stays, since it stands for the tree's root, and the last
            entry joins all the other special tokens.
    """
    network, tokenizer = _load(model)
    shown_text, encoding, located = read_text(tokenizer, checked(text), truncation=True)
    inputs = window_inputs(network, encoding, [range(len(encoding["input_ids"]))])
    maps = [layer.cpu() for layer in with_attention_maps(network)(**inputs, output_attentions=True).attentions]
    tokens = tokenizer.convert_ids_to_tokens(inputs["input_ids"][0])
    if not words:
        return tuple(maps), tokens
    others = sorted(set(range(1, len(tokens))).difference(*located.token_indices))
    by_word = (word_attention(layer, [[0], *located.token_indices, others])[..., 1:] for layer in maps)
    return tuple(by_word), [tokens[0], *(shown_text[start:end] for start, end in located.spans), tokens[-1]]


def _load(model: Model) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    stored = model.stored if isinstance(model, Predictor) else StoredModel(model)
    if stored.is_ours or "label" in stored.heads:
        predictor = as_predictor(model)
        return predictor.model, predictor.shared_tokenizer
    tokenizer = (load_vlgbert_tokenizer if stored.backbone in BACKBONES else load_tokenizer)(stored)
    tokenizer.model_max_length = stored.longest_input
    return load_complete(AutoModel, stored, dtype=torch.float32).eval(), tokenizer
