"""Build and cache the encoder that `finetune` starts from when the user names no checkpoint."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list
from transformers import TrainingArguments

from vlgbert.corpora.language import ENGLISH
from vlgbert.errors import VLGBertError
from vlgbert.grounding.ground import CONTROLS, find_table
from vlgbert.grounding.table import LookupTable
from vlgbert.hub import cache, folders
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import log
from vlgbert.pretraining.pretrain import pretrain
from vlgbert.pretraining.tree_data import built_in_text
from vlgbert.syntax.spacy_trees import DEFAULT_PIPELINE, load_pipeline
from vlgbert.training.flags import load_recipe

# Few-shot accuracy depends on the backbone's embeddings, so this multiplies the recipe's distillation weight.
_DISTILLATION = 50
_SENTENCES, _HELD_OUT_SENTENCES = 4000, 200
_DEVICE_FLAGS = ("use_cpu", "bf16", "fp16", "disable_tqdm", "ddp_backend")


def grounding_key(grounding: str | None) -> str | None:
    """Return what identifies the table that --grounding stands for. A user's own may change under its name."""
    if grounding in (None, "none", "paper", *CONTROLS):
        return grounding
    return LookupTable.load(find_table(grounding)).content_digest()


def cached_encoder(
    recipe: str, args: TrainingArguments, language: str = ENGLISH, grounding: str | None = None, syntax: bool = True
) -> str | Path:
    """Return the recipe's pretrained encoder, building it on first use. For other languages, return its backbone.

    Args:
        grounding: The lookup table, as `pretrain` takes it. By default it is the recipe's.
        syntax: Whether the encoder learns trees.
    """
    settings = load_recipe(recipe, "pretrain")
    if settings.get("from_scratch") or not settings.get("model_name_or_path"):
        raise VLGBertError(f"The {recipe} recipe pretrains from scratch. Do that first, and pass --model_name_or_path.")
    overrides: dict[str, Any] = {
        "num_train_epochs": 1,
        "freeze_lower_layers": True,
        "distillation_weight": _DISTILLATION * settings.get("distillation_weight", 0),
    }
    backbone = StoredModel(settings["model_name_or_path"])
    if not syntax and grounding == "none":
        return backbone.name
    if not syntax:
        overrides["syntax_weight"] = 0
    if language != ENGLISH:
        log.warning(
            f"The texts' language is {language!r} (--language overrules that), so the English lookup table and the "
            f"English parser's trees are left out, and this starts from {backbone.name}."
            + " --recipe multilingual has an encoder for many languages."
            * (recipe != "multilingual")
        )
        return backbone.name
    folder = cache.cache_folder("encoder", settings, overrides, _SENTENCES, backbone.revision, grounding_key(grounding))
    with cache.building(folder) if args.process_index == 0 else nullcontext():
        if broadcast_object_list([folders.is_finished(folder / "pretrained")])[0]:
            log.info(f"Starting from the encoder in {folder}, which an earlier run made.")
            return folder / "pretrained"

        load_pipeline(DEFAULT_PIPELINE)
        log.info(
            f"The encoder is built first, only once, in {folder}. That takes some minutes. To skip it, add "
            f"--model_name_or_path {backbone.name}, which classifies as well but explains without trees and concepts."
        )
        text: dict[str, Any] = {
            "train_file": built_in_text(_SENTENCES + _HELD_OUT_SENTENCES, slice(_SENTENCES)),
            "validation_file": built_in_text(_SENTENCES + _HELD_OUT_SENTENCES, slice(_SENTENCES, None)),
        }
        shared = {name: getattr(args, name) for name in _DEVICE_FLAGS}
        pretrain(
            folder / "pretrained", recipe=recipe, grounding=grounding, overwrite=True, **text, **overrides, **shared
        )
    return folder / "pretrained"
