"""Build the model that pretraining starts from: a loaded or new encoder, with the requested heads and grounding."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import nn
from transformers import AutoModelForMaskedLM

from vlgbert.architectures_vlgbert import BACKBONES
from vlgbert.configuration_vlgbert import SYNTAX_HEADS, VLGBertConfig
from vlgbert.errors import VLGBertError
from vlgbert.grounding.embeddings import apply_grounding
from vlgbert.grounding.ground import DEFAULT_TOKENIZER, DEFAULT_VISION_MODEL, find_table
from vlgbert.grounding.table import LookupTable
from vlgbert.grounding.vision import hub_name
from vlgbert.heads_vlgbert import has_head
from vlgbert.hub.cards import public_name
from vlgbert.hub.loading import check_loaded, load_model, load_vlgbert_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import log
from vlgbert.modeling_vlgbert import VLGBertForSyntaxPrediction
from vlgbert.pretraining.objective import Objective
from vlgbert.pretraining.paired.pairs import Pairs
from vlgbert.pretraining.paired.visual_inputs import fit_visual_embeddings, pair_config
from vlgbert.pretraining.terms import TERMS
from vlgbert.pretraining.terms.attention import AttentionTerm
from vlgbert.pretraining.terms.tags import TagTerm
from vlgbert.syntax.inventory import tag_labels, word_splits
from vlgbert.syntax.shards import Corpus
from vlgbert.tags_vlgbert import START_LABELS, STARTS
from vlgbert.tokenization_vlgbert import VLGBertTokenizer
from vlgbert.training.flags import flag
from vlgbert.training.gentle_updates import freeze_lower_layers
from vlgbert.training.runs import RunSettings

GROUNDING_HELP = (
    "The lookup table: its folder or Hub id, a vision model to build one from, 'paper', 'text' for the control without "
    "vision, or 'none'. If unset, the standard table is built and used."
)
_SAMPLED_SENTENCES = 50_000  # The sets of tags are collected from a sample of this size.


@dataclass
class StartSettings(RunSettings):
    """The settings that decide which model pretraining starts from."""

    from_scratch: bool = flag(False, "Start from random weights, with the sizes and tokenizer of --model_name_or_path.")
    freeze_lower_layers: bool = flag(False, "Leave the embeddings and the lowest third of the layers as they are.")
    grounding: str | None = flag(None, GROUNDING_HELP)
    grounding_control: Literal["shuffled", "tokens_only"] | None = flag(
        None, "Train a control: shuffle the table's vectors among its words, or add only its tokens."
    )
    visual_share: float = flag(
        0.0,
        "Add the table's words to the vocabulary, and blend their visual vectors into the pretrained input embeddings. "
        "This is the visual share for an ImageNet class's own name, and it falls with each WordNet link from there.",
    )
    syntax_head: Literal["biaffine", "tokenwise", "positional"] = flag(
        "biaffine",
        "The kind of syntax head. The paper's Eq. 2 has a column for each token (tokenwise) or each word (positional).",
    )
    reset_syntax_head: bool = flag(False, "Replace the checkpoint's syntax head, to learn another annotation scheme.")


@dataclass
class StartingModel:
    """The model that pretraining starts from. `table` is the lookup table that its visual head will learn."""

    model: VLGBertForSyntaxPrediction
    tokenizer: VLGBertTokenizer
    has_new_masked_word_head: bool = False
    table: LookupTable | None = None


def check_starting_model(options: StartSettings) -> StoredModel | None:
    """Return the starting checkpoint, if any, after every check that needs neither its weights nor the corpus."""
    stored = StoredModel(options.model_name_or_path) if options.model_name_or_path else None
    if stored and stored.backbone not in BACKBONES:
        raise VLGBertError(
            f"{stored.name} is a {stored.architecture} model. Start from one of: {', '.join(BACKBONES)}."
        )
    if options.grounding == "none" and options.grounding_control:
        raise VLGBertError("--grounding_control needs a table, so leave out --grounding none.")
    if not 0 <= options.visual_share <= 1:
        raise VLGBertError("--visual_share must be from 0 to 1.")
    if options.syntax_head not in SYNTAX_HEADS:
        raise VLGBertError(f"--syntax_head must be one of {', '.join(SYNTAX_HEADS)}, not {options.syntax_head!r}.")
    return stored


def uses_table(options: StartSettings, stored: StoredModel | None) -> bool:
    """Return whether the run reads a lookup table. An already grounded model gets one only if --grounding names it."""
    is_grounded = stored and stored.config.get("grounding") and not options.from_scratch
    return not (options.grounding == "none" or (options.grounding is None and is_grounded))


def load_table(options: StartSettings, stored: StoredModel | None) -> LookupTable | None:
    """Return the run's lookup table, if it uses one. A built-in table is built on first use, and cached."""
    if not uses_table(options, stored):
        return None
    return LookupTable.load(find_table(options.grounding))


def vision_model_for(
    requested: str | None,
    options: StartSettings,
    stored: StoredModel | None,
    table: LookupTable | None,
    objective: Objective,
) -> str | None:
    """Return the name of the vision model that encodes the pairs' pictures.

    The visual head predicts in the space of one vision model, so a contrastive loss must use that same model.
    """
    if objective.text_only:
        return None
    head_space = None
    if table:
        head_space = str(table.settings["vision_model"])
    elif stored and _keeps_visual_head(options, stored):
        head_space = stored.vision_model
    if requested and head_space and objective.contrastive_weight and public_name(hub_name(requested)) != head_space:
        raise VLGBertError(f"The visual head's space is that of {head_space}, so --vision_model cannot be {requested}.")
    return requested or head_space or DEFAULT_VISION_MODEL


def _keeps_visual_head(options: StartSettings, stored: StoredModel | None) -> bool:
    return bool(stored and "visual" in stored.heads and not options.from_scratch)


def has_visual_targets(options: StartSettings, stored: StoredModel | None) -> bool:
    """Return whether the visual terms have targets: a table's vectors to learn, or a grounded model's to keep."""
    if uses_table(options, stored):
        return options.grounding_control != "tokens_only"
    return _keeps_visual_head(options, stored)


def build_starting_model(
    options: StartSettings,
    stored: StoredModel | None,
    table: LookupTable | None,
    objective: Objective,
    corpus: Corpus | None,
    seed: int,
    pairs: Pairs | None = None,
    vision_model: str | None = None,
) -> StartingModel:
    """Return the model with the heads that the objective trains, grounded in `table` if there is one."""
    name = options.model_name_or_path
    is_pretrained = bool(name) and not options.from_scratch
    tokenizer = load_vlgbert_tokenizer(stored or DEFAULT_TOKENIZER)
    stored_config = stored.config if stored else {}
    keeps_head = is_pretrained and bool(stored_config.get("syntax_head")) and not options.reset_syntax_head
    head_config = stored_config if keeps_head else {}
    tag_config = _tag_config(head_config, objective, corpus)
    heads = {term.head for term in TERMS if term.head and term.weight_in(objective)}
    if not tag_config["word_tags"]:
        heads.discard("tags")
    if objective.has_visual_input:
        heads.add("scene")
    pretrained_config = stored_config if is_pretrained else {}
    visual_config, features = pair_config(pretrained_config, table is not None, objective, pairs, vision_model)
    config = VLGBertConfig(
        **{
            **stored_config,
            **BACKBONES[stored.backbone if stored else "bert"].dropout_config(
                options.dropout, options.attention_dropout
            ),
            **_syntax_config(options, head_config, objective, corpus),
            **tag_config,
            "tree_attention": stored_config.get("tree_attention") if AttentionTerm.weight_in(objective) else None,
            "masked_word_head": "cls" in heads,
            "extra_heads": sorted(heads - {"syntax", "cls"}) or None,
            **visual_config,
            **({"visual_size": table.vectors.shape[1]} if table else {}),
            "embedding_pooling": stored.pooling if stored and is_pretrained else "mean",
            "dtype": "float32",
        }
    )
    if stored and is_pretrained:
        start = _load(stored, config, tokenizer, keeps_head)
    else:
        log.info(f"Starting from random weights, with the sizes and the tokenizer of {name or DEFAULT_TOKENIZER}.")
        config.vocab_size, config.grounding = len(tokenizer), None
        tokenizer.concepts, tokenizer.rivals = {}, {}
        start = StartingModel(VLGBertForSyntaxPrediction(config), tokenizer)
    tokenizer.model_max_length = config.positions
    tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = False
    if table is not None:
        _ground(start, table, options, is_pretrained, seed)
    if features is not None:
        fit_visual_embeddings(start.model.scene, features, seed)
    if is_pretrained and options.freeze_lower_layers:
        freeze_lower_layers(start.model)
    return start


def _ground(start: StartingModel, table: LookupTable, options: StartSettings, is_pretrained: bool, seed: int) -> None:
    """Initialise the input embeddings from the table if the settings ask for that, and record the table."""
    model, tokenizer = start.model, start.tokenizer
    control, share = options.grounding_control, options.visual_share
    if share or not is_pretrained or control == "tokens_only":
        apply_grounding(
            model, tokenizer, table, pretrained=is_pretrained, control=control, visual_share=share, seed=seed
        )
    elif not has_head(model, "visual"):
        return
    # A control has not learnt the words' real vectors, so explanations must not cite their concepts.
    tokenizer.concepts, tokenizer.rivals = ({}, {}) if control else (table.concepts, table.rivals)
    source = public_name(options.grounding) if options.grounding else "default"
    model.config.grounding = {"table": source, "control": control, **table.settings}
    start.table = table
    if control == "shuffled":
        start.table = replace(table, vectors=np.random.default_rng(seed).permutation(table.vectors), examples=[])


def _syntax_config(
    options: StartSettings, kept: dict[str, Any], objective: Objective, corpus: Corpus | None
) -> dict[str, object]:
    """Return the config fields of the syntax head. `kept` is the starting model's config, if its head is kept."""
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
    new = sorted(set(corpus.relations) - set(known))
    if known and new:
        log.warning(f"The corpus has new relations, {new}, so the relation classifier's last layer is reinitialised.")
    return {**wanted, "syntax_relations": known + new}


def _tag_config(kept: dict[str, Any], objective: Objective, corpus: Corpus | None) -> dict[str, object]:
    """Return the config fields of the tagging head.

    A tag field that this corpus lacks is dropped, because its layer would no longer fit the retrained encoder.
    """
    if corpus is None or not TagTerm.weight_in(objective):
        return {"word_tags": None, "word_splits": None}
    sentences, known = corpus.sample(_SAMPLED_SENTENCES), kept.get("word_tags") or {}
    labels = {name: list(dict.fromkeys(known.get(name, []) + seen)) for name, seen in tag_labels(sentences).items()}
    if objective.sentences_per_input > 1:
        labels[STARTS] = START_LABELS
    if grown := [name for name in labels if known.get(name, labels[name]) != labels[name]]:
        log.warning(f"The corpus has new labels, so the last layer is reinitialised for {', '.join(grown)}.")
    splits = {**(kept.get("word_splits") or {}), **word_splits(sentences)}
    return {"word_tags": labels or None, "word_splits": splits if labels else None}


def _load(stored: StoredModel, config: VLGBertConfig, tokenizer: VLGBertTokenizer, keeps_head: bool) -> StartingModel:
    """Load the checkpoint's weights. The syntax and tagging heads are reinitialised unless `keeps_head`."""
    model, missing = load_model(VLGBertForSyntaxPrediction, stored, config=config, ignore_mismatched_sizes=True)
    encoder_prefix = f"{model.base_model_prefix}."
    check_loaded(stored, missing, (encoder_prefix, "syntax.arcs.") if keeps_head else (encoder_prefix,))
    for name in ("syntax", "tags"):
        if has_head(model, name) and not keeps_head:
            head = getattr(model, name)
            head.load_state_dict(type(head)(config).state_dict())
    has_new_masked_word_head = any(key.startswith("cls.predictions.transform") for key in missing)
    if has_new_masked_word_head and config.backbone != "bert":
        has_new_masked_word_head = not _copy_masked_word_head(model, stored)
    return StartingModel(model, tokenizer, has_new_masked_word_head)


@torch.no_grad()
def _copy_masked_word_head(model: VLGBertForSyntaxPrediction, stored: StoredModel) -> bool:
    """Copy the masked language modelling head of a backbone other than BERT, and return whether it had one.

    Each supported backbone's head has BERT's three layers in BERT's order, under other names.
    """
    if stored.is_ours:
        return False
    source, missing = load_model(AutoModelForMaskedLM, stored)
    if missing:
        return False
    encoder_modules, layer_types = set(source.base_model.modules()), (nn.Linear, nn.LayerNorm)
    originals = [layer for layer in source.modules() if isinstance(layer, layer_types) and layer not in encoder_modules]
    layers = [layer for layer in model.cls.modules() if isinstance(layer, layer_types)]
    for layer, original in zip(layers, originals, strict=True):
        layer.weight.copy_(original.weight)
        layer.bias.copy_(0 if original.bias is None else original.bias)
    return True
