"""The model that pretraining starts from: loaded or new, with the heads and the grounding asked for."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import nn
from transformers import AutoModelForMaskedLM

from vlgbert.configuration_vlgbert import BACKBONES, SYNTAX_HEADS, VLGBertConfig
from vlgbert.errors import VLGBertError
from vlgbert.grounding.embeddings import apply_grounding
from vlgbert.grounding.ground import DEFAULT_TOKENIZER, DEFAULT_VISION_MODEL, cached_table
from vlgbert.grounding.table import LookupTable
from vlgbert.grounding.vision import hub_name
from vlgbert.hub.cards import public_name
from vlgbert.hub.loading import check_loaded, load_model, load_own_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import log
from vlgbert.modeling_vlgbert import VLGBertForSyntaxPrediction
from vlgbert.pretraining.objective import Objective
from vlgbert.pretraining.paired.pairs import Pairs
from vlgbert.pretraining.paired.visual_inputs import fit_scene_embeddings, pair_config
from vlgbert.pretraining.terms import all_terms
from vlgbert.pretraining.terms.tags import TagTerm
from vlgbert.syntax.inventory import tag_labels, word_splits
from vlgbert.syntax.shards import Corpus
from vlgbert.tags_vlgbert import START_LABELS, STARTS
from vlgbert.tokenization_vlgbert import VLGBertTokenizer
from vlgbert.training.flags import flag
from vlgbert.training.runs import RunSettings

_SAMPLED_SENTENCES = 50_000


@dataclass
class StartSettings(RunSettings):
    from_scratch: bool = flag(False, "Take only the sizes and tokenizer of --model_name_or_path, and no weights.")
    grounding: str | None = flag(None, "A table's folder or Hub id, 'paper' or 'none'. By default the standard table.")
    grounding_control: Literal["shuffled", "tokens_only"] | None = flag(None, "The table without its own vectors.")
    visual_share: float = flag(0.25, "Add the table's tokens, and make pretrained rows this visual at 0 hops.")
    syntax_head: Literal["biaffine", "tokenwise", "positional"] = flag(
        "biaffine", "The paper's Eq. 2 has a column for each token (tokenwise) or word (positional)."
    )
    reset_syntax_head: bool = flag(False, "Replace the checkpoint's syntax head, to learn another scheme.")


@dataclass
class Start:
    model: VLGBertForSyntaxPrediction
    tokenizer: VLGBertTokenizer
    has_new_masked_word_head: bool = False
    table: LookupTable | None = None  # What the visual head is to learn.


def check_start(options: StartSettings) -> StoredModel | None:
    """The starting checkpoint, after every check that needs no weights and no corpus."""
    stored = StoredModel(options.model_name_or_path) if options.model_name_or_path else None
    if stored and stored.backbone not in BACKBONES:
        raise VLGBertError(
            f"{stored.name} is a {stored.architecture} model. Start from one of: {', '.join(BACKBONES)}."
        )
    if options.grounding == "none" and options.grounding_control:
        raise VLGBertError("--grounding_control needs a table; leave out --grounding none.")
    if not 0 <= options.visual_share <= 1:
        raise VLGBertError("--visual_share must be from 0 to 1.")
    if options.syntax_head not in SYNTAX_HEADS:
        raise VLGBertError(f"--syntax_head must be one of {', '.join(SYNTAX_HEADS)}, not {options.syntax_head!r}.")
    return stored


def uses_table(options: StartSettings, stored: StoredModel | None) -> bool:
    """Whether the run reads a table. A start that is grounded already gets one only when it is named."""
    is_grounded = stored and stored.config.get("grounding") and not options.from_scratch
    return not (options.grounding == "none" or (options.grounding is None and is_grounded))


def load_table(options: StartSettings, stored: StoredModel | None) -> LookupTable | None:
    if not uses_table(options, stored):
        return None
    is_built_in = options.grounding in (None, "paper")
    return LookupTable.load(cached_table(options.grounding == "paper") if is_built_in else str(options.grounding))


def vision_model_for(
    given: str | None,
    options: StartSettings,
    stored: StoredModel | None,
    table: LookupTable | None,
    objective: Objective,
) -> str | None:
    """What sees the pairs. A visual head has one space, so its pictures must come from the model that gave that."""
    if objective.text_only:
        return None
    is_kept = stored and "visual" in stored.heads and not options.from_scratch
    own = str(table.settings["vision_model"]) if table else stored.vision_model if stored and is_kept else None
    if given and own and objective.contrastive_weight and public_name(hub_name(given)) != own:
        raise VLGBertError(f"The visual head's space is that of {own}, so --vision_model cannot be {given}.")
    return given or own or DEFAULT_VISION_MODEL


def can_ground(options: StartSettings, stored: StoredModel | None) -> bool:
    """Whether the visual terms have vectors to learn, or a start's to keep."""
    if uses_table(options, stored):
        return options.grounding_control != "tokens_only"
    return bool(stored and "visual" in stored.heads and not options.from_scratch)


def build_start(
    options: StartSettings,
    stored: StoredModel | None,
    table: LookupTable | None,
    objective: Objective,
    corpus: Corpus | None,
    seed: int,
    pairs: Pairs | None = None,
    vision_model: str | None = None,
) -> Start:
    name = options.model_name_or_path
    is_pretrained = bool(name) and not options.from_scratch
    tokenizer = load_own_tokenizer(stored or DEFAULT_TOKENIZER)
    sizes = stored.config if stored else {}
    keeps_head = is_pretrained and bool(sizes.get("syntax_head")) and not options.reset_syntax_head
    trained = {term.head for term in all_terms() if term.head and term.weight_in(objective)}
    tags = _tag_config(sizes if keeps_head else {}, objective, corpus)
    trained -= set() if tags["word_tags"] else {"tags"}
    trained |= {"scene"} if objective.sees_scenes else set()
    seen, features = pair_config(sizes if is_pretrained else {}, table is not None, objective, pairs, vision_model)
    config = VLGBertConfig(
        **{
            **sizes,
            **options.dropout_config(stored.backbone if stored else "bert"),
            **_syntax_config(options, sizes if keeps_head else {}, objective, corpus),
            **tags,
            "masked_word_head": "cls" in trained,
            "extra_heads": sorted(trained - {"syntax", "cls"}) or None,
            **seen,
            **({"visual_size": table.vectors.shape[1]} if table else {}),
            "dtype": "float32",
        }
    )
    if stored and is_pretrained:
        start = _load(stored, config, tokenizer, keeps_head)
    else:
        log.info(f"Starting from random weights, with the sizes and the tokenizer of {name or DEFAULT_TOKENIZER}.")
        config.vocab_size, config.grounding, tokenizer.concepts, tokenizer.rivals = len(tokenizer), None, {}, {}
        start = Start(VLGBertForSyntaxPrediction(config), tokenizer)
    tokenizer.model_max_length = config.positions
    tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = False
    if table is not None:
        _ground(start, table, options, is_pretrained, seed)
    if features is not None:
        fit_scene_embeddings(start.model.scene, features, seed)
    return start


def _ground(start: Start, table: LookupTable, options: StartSettings, is_pretrained: bool, seed: int) -> None:
    model, tokenizer, control, share = start.model, start.tokenizer, options.grounding_control, options.visual_share
    if share or not is_pretrained or control == "tokens_only":
        apply_grounding(
            model, tokenizer, table, pretrained=is_pretrained, control=control, visual_share=share, seed=seed
        )
    elif model.visual is None:
        return
    # Under a control the model does not hold what the concepts describe, so explanations must not cite them.
    tokenizer.concepts, tokenizer.rivals = ({}, {}) if control else (table.concepts, table.rivals)
    source = public_name(options.grounding) if options.grounding else "default"
    model.config.grounding = {"table": source, "control": control, **table.settings}
    start.table = table
    if control == "shuffled":
        start.table = replace(table, vectors=np.random.default_rng(seed).permutation(table.vectors), examples=[])


def _syntax_config(
    options: StartSettings, kept: dict[str, Any], objective: Objective, corpus: Corpus | None
) -> dict[str, object]:
    if corpus is None or not objective.syntax_weight:
        return {"syntax_head": None, "syntax_relations": None, "syntax_scheme": None}
    wanted = {"syntax_head": options.syntax_head, "syntax_scheme": corpus.scheme}
    for key, value in wanted.items():
        if kept.get(key) not in (None, value):
            raise VLGBertError(
                f"{options.model_name_or_path} has {key} {kept[key]!r}, and this run needs {value!r}. "
                "Pass --reset_syntax_head to start a new head."
            )
    if not objective.relation_weight:
        return {**wanted, "syntax_relations": None}
    known = kept.get("syntax_relations") or []
    if known and (new := sorted(set(corpus.relations) - set(known))):
        log.warning(f"The corpus brings new relations, {new}, so the relation classifier's last layer starts anew.")
    return {**wanted, "syntax_relations": known + sorted(set(corpus.relations) - set(known))}


def _tag_config(kept: dict[str, Any], objective: Objective, corpus: Corpus | None) -> dict[str, object]:
    """A field that this corpus lacks is dropped, since nothing would keep it fitted to the encoder."""
    if corpus is None or not TagTerm.weight_in(objective):
        return {"word_tags": None, "word_splits": None}
    sentences, known = corpus.sample(_SAMPLED_SENTENCES), kept.get("word_tags") or {}
    labels = {name: list(dict.fromkeys(known.get(name, []) + own)) for name, own in tag_labels(sentences).items()}
    if objective.sentences_per_input > 1:
        labels[STARTS] = START_LABELS
    if grown := [name for name in labels if known.get(name, labels[name]) != labels[name]]:
        log.warning(f"The corpus brings new labels, so the last layer starts anew for {', '.join(grown)}.")
    splits = {**(kept.get("word_splits") or {}), **word_splits(sentences)}
    return {"word_tags": labels or None, "word_splits": splits if labels else None}


def _load(stored: StoredModel, config: VLGBertConfig, tokenizer: VLGBertTokenizer, keeps_head: bool) -> Start:
    model, new = load_model(VLGBertForSyntaxPrediction, stored, config=config, ignore_mismatched_sizes=True)
    check_loaded(stored, new, (f"{model.base_model_prefix}.", *["syntax.arcs."] * keeps_head))
    for head in filter(None, () if keeps_head else (model.syntax, model.tags)):
        head.load_state_dict(type(head)(config).state_dict())
    is_new = any(key.startswith("cls.predictions.transform") for key in new)
    if is_new and config.backbone != "bert":
        is_new = not _take_stock_masked_word_head(model, stored)
    return Start(model, tokenizer, is_new)


@torch.no_grad()
def _take_stock_masked_word_head(model: VLGBertForSyntaxPrediction, stored: StoredModel) -> bool:
    """Every backbone's has BERT's three layers, in BERT's order, under other names. Says whether there was one."""
    stock, missing = load_model(AutoModelForMaskedLM, stored) if not stored.is_ours else (None, {""})
    if stock is None or missing:
        return False
    below, kinds = set(stock.base_model.modules()), (nn.Linear, nn.LayerNorm)
    theirs = [layer for layer in stock.modules() if isinstance(layer, kinds) and layer not in below]
    for own, layer in zip((layer for layer in model.cls.modules() if isinstance(layer, kinds)), theirs, strict=True):
        own.weight.copy_(layer.weight)
        own.bias.copy_(0 if layer.bias is None else layer.bias)
    return True
