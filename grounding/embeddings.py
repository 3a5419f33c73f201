"""Add a lookup table's words to a tokenizer, and initialise their embeddings from the visual vectors."""

from collections.abc import Sequence

import torch
from sklearn.linear_model import Ridge
from tokenizers import AddedToken
from torch import Tensor
from transformers import PreTrainedModel

from vlgbert.errors import VLGBertError
from vlgbert.grounding.table import LookupTable
from vlgbert.grounding.vocabulary import is_single_word
from vlgbert.parsing_vlgbert import encode_words
from vlgbert.tokenization_vlgbert import VLGBertTokenizer

CONTROLS = ("shuffled", "tokens_only")
_SHARE_KEPT_PER_HOP = 0.8
_RIDGE_ALPHA = 1.0
# In a model trained from scratch, a grounded word keeps this share of its random embedding, so that synonyms differ.
_RANDOM_SHARE = 0.2


def extend_tokenizer(tokenizer: VLGBertTokenizer, words: Sequence[str]) -> list[int | None]:
    """Make each single word one token, and return each word's token id, or None for a multi-word name.

    The new tokens match whole words only. In the WordPiece vocabulary they would change how other words are split.
    """
    spellings = [tokenizer.normalize(word) if is_single_word(word) else None for word in words]
    single_words = list(filter(None, spellings))
    old_ids = list(zip(single_words, encode_words(tokenizer, [single_words])[0], strict=True))
    new_tokens = [word for word, ids in old_ids if len(ids) > 1 or ids == [tokenizer.unk_token_id]]
    # If the tokenizer's tokens include the space before a word, so must the new ones.
    options = {"single_word": True, "normalized": True, "lstrip": tokenizer.as_stored}
    tokenizer.add_tokens([AddedToken(token, **options) for token in dict.fromkeys(new_tokens)])
    id_by_word = {word: ids[0] for word, ids in old_ids} | tokenizer.get_added_vocab()
    return [id_by_word[spelling] if spelling else None for spelling in spellings]


def embeddings_from_scratch(random_embeddings: Tensor, visual: Tensor, generator: torch.Generator) -> Tensor:
    """Return the paper's initial embeddings: the visual vectors, with the width and mean length of the random ones."""
    visual_width, width = visual.shape[1], random_embeddings.shape[1]
    if visual_width != width:
        projection = torch.nn.init.orthogonal_(torch.empty(visual_width, width), generator=generator)
        visual = visual @ projection
    length = random_embeddings.norm(dim=1).mean()
    mixed = (1 - _RANDOM_SHARE) * length * torch.nn.functional.normalize(visual) + _RANDOM_SHARE * random_embeddings
    return length * torch.nn.functional.normalize(mixed)


def embeddings_from_pretrained(
    text_embeddings: Tensor, visual: Tensor, is_shared: Tensor, visual_shares: Tensor
) -> Tensor:
    """Return each word's pretrained embedding blended with its visual vector.

    A ridge regression maps the visual vectors into the embedding space.

    Args:
        is_shared: Which words were tokens of the pretrained model already. The regression is fitted on those.
        visual_shares: The visual vector's weight in each word's blend.
    """
    if is_shared.sum() < 2:
        raise VLGBertError("The table and this model's vocabulary share fewer than two words; use --grounding none.")
    directions = torch.nn.functional.normalize(visual).double()
    ridge = Ridge(alpha=_RIDGE_ALPHA).fit(directions[is_shared].numpy(), text_embeddings[is_shared].double().numpy())
    in_text_space = torch.from_numpy(ridge.predict(directions.numpy())).to(text_embeddings.dtype)
    return text_embeddings.lerp(in_text_space, visual_shares[:, None])


@torch.no_grad()
def apply_grounding(
    model: PreTrainedModel,
    tokenizer: VLGBertTokenizer,
    table: LookupTable,
    *,
    pretrained: bool,
    visual_share: float,
    control: str | None = None,
    seed: int = 42,
) -> None:
    """Add the table's words to `tokenizer` and initialise their embeddings in `model`, both in place.

    Tokens are looked up by word, and not by the table's stored ids, so any tokenizer will do.

    Args:
        pretrained: Blend the vectors into trained embeddings. Otherwise they replace random ones, as in the paper.
        visual_share: If `pretrained`, the visual vector's weight for the name of an ImageNet class. It falls with each
            WordNet link between a word and its nearest class.
        control: `"shuffled"` gives each word another word's vector. `"tokens_only"` adds the tokens and no vectors.
    """
    if control not in (None, *CONTROLS):
        raise VLGBertError(f"The grounding control must be one of {', '.join(CONTROLS)}, not {control!r}.")
    rows = [row for row, entry in enumerate(table.entries) if is_single_word(entry["word"])]
    words = [table.entries[row]["word"] for row in rows]
    old_size = len(tokenizer)
    old_ids = encode_words(tokenizer, [words])[0]
    ids = torch.tensor(extend_tokenizer(tokenizer, words))
    model.resize_token_embeddings(max(len(tokenizer), model.config.vocab_size), mean_resizing=False)
    embeddings = model.get_input_embeddings().weight

    generator = torch.Generator().manual_seed(seed)
    visual = torch.tensor(table.vectors[rows])
    if control == "shuffled":
        visual = visual[torch.randperm(len(visual), generator=generator)]
    if pretrained:
        text_embeddings = torch.stack([embeddings[subword_ids].mean(dim=0) for subword_ids in old_ids])
        if control == "tokens_only":
            embeddings[ids] = text_embeddings
        else:
            hops = torch.tensor([table.entries[row]["hops"] for row in rows])
            shares = visual_share * _SHARE_KEPT_PER_HOP**hops
            embeddings[ids] = embeddings_from_pretrained(text_embeddings, visual, ids < old_size, shares)
        if (decoder := model.get_output_embeddings()) is not None:
            decoder.bias[old_size:] = decoder.bias[:old_size].min()  # New tokens are rare words.
    elif control != "tokens_only":
        embeddings[ids] = embeddings_from_scratch(embeddings[ids], visual, generator)
