"""Put a lookup table into a tokenizer and into a model's embedding matrix."""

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
# How much of its random row a grounded word keeps from scratch, so that synonyms start apart.
_RANDOM_SHARE = 0.2


def extend_tokenizer(tokenizer: VLGBertTokenizer, words: Sequence[str]) -> list[int | None]:
    """Make each single word one token, and return each word's id under this tokenizer.

    New tokens match whole words only. Put into the WordPiece vocabulary, they would re-split other words.
    """
    spellings = [tokenizer.normalize(word) if is_single_word(word) else None for word in words]
    single = list(filter(None, spellings))
    pieces = encode_words(tokenizer, [single])[0]
    new = [word for word, own in zip(single, pieces, strict=True) if len(own) > 1 or own == [tokenizer.unk_token_id]]
    # Where a space is part of a piece, the new token takes it in.
    options = {"single_word": True, "normalized": True, "lstrip": tokenizer.as_stored}
    tokenizer.add_tokens([AddedToken(spelling, **options) for spelling in dict.fromkeys(new)])
    ids = {**{word: own[0] for word, own in zip(single, pieces, strict=True)}, **tokenizer.get_added_vocab()}
    return [ids[spelling] if spelling else None for spelling in spellings]


def rows_from_scratch(random_rows: Tensor, visual: Tensor, generator: torch.Generator) -> Tensor:
    """The paper's initialisation: visual vectors, projected to the model's width and as long as the random rows."""
    visual_width, width = visual.shape[1], random_rows.shape[1]
    if visual_width != width:
        projection = torch.nn.init.orthogonal_(torch.empty(visual_width, width), generator=generator)
        visual = visual @ projection
    length = random_rows.norm(dim=1).mean()
    mixed = (1 - _RANDOM_SHARE) * length * torch.nn.functional.normalize(visual) + _RANDOM_SHARE * random_rows
    return length * torch.nn.functional.normalize(mixed)


def rows_from_pretrained(text_rows: Tensor, visual: Tensor, is_shared: Tensor, visual_shares: Tensor) -> Tensor:
    """Blend each row with its visual vector, carried into the text space by a ridge map fitted on shared words."""
    if is_shared.sum() < 2:
        raise VLGBertError("The table and this model's vocabulary share fewer than two words; use --grounding none.")
    directions = torch.nn.functional.normalize(visual).double()
    ridge = Ridge(alpha=_RIDGE_ALPHA).fit(directions[is_shared].numpy(), text_rows[is_shared].double().numpy())
    in_text_space = torch.from_numpy(ridge.predict(directions.numpy())).to(text_rows.dtype)
    return text_rows.lerp(in_text_space, visual_shares[:, None])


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
    """Extend `tokenizer` by the table's words and initialise their rows in `model`, both in place.

    Rows are found by word, never by the table's stored ids, so any tokenizer will do.

    Args:
        pretrained: Blend into trained rows. Otherwise replace random ones, as the paper does.
        control: `"shuffled"` gives each word another's vector; `"tokens_only"` adds the tokens and no vectors.
        visual_share: The blend for an ImageNet class's own name. It falls with each hop.
    """
    if control not in (None, *CONTROLS):
        raise VLGBertError(f"The grounding control must be one of {', '.join(CONTROLS)}, not {control!r}.")
    rows = [row for row, entry in enumerate(table.entries) if is_single_word(entry["word"])]
    words = [table.entries[row]["word"] for row in rows]
    old_size = len(tokenizer)
    old_pieces = encode_words(tokenizer, [words])[0]
    ids = torch.tensor(extend_tokenizer(tokenizer, words))
    model.resize_token_embeddings(max(len(tokenizer), model.config.vocab_size), mean_resizing=False)
    embeddings = model.get_input_embeddings().weight

    generator = torch.Generator().manual_seed(seed)
    visual = torch.tensor(table.vectors[rows])
    if control == "shuffled":
        visual = visual[torch.randperm(len(visual), generator=generator)]
    if pretrained:
        text_rows = torch.stack([embeddings[pieces].mean(dim=0) for pieces in old_pieces])
        shares = visual_share * _SHARE_KEPT_PER_HOP ** torch.tensor([table.entries[row]["hops"] for row in rows])
        is_plain = control == "tokens_only"
        embeddings[ids] = text_rows if is_plain else rows_from_pretrained(text_rows, visual, ids < old_size, shares)
        if (decoder := model.get_output_embeddings()) is not None:
            decoder.bias[old_size:] = decoder.bias[:old_size].min()  # New tokens are rare words.
    elif control != "tokens_only":
        embeddings[ids] = rows_from_scratch(embeddings[ids], visual, generator)
