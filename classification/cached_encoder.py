"""When fine-tuning names no checkpoint: ground and pretrain one on built-in text, once for each recipe."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import torch
from accelerate.utils import broadcast_object_list
from transformers import TrainingArguments

from vlgbert.corpora.examples import Text
from vlgbert.corpora.files import read_lines
from vlgbert.corpora.language import ENGLISH
from vlgbert.errors import VLGBertError
from vlgbert.hub import cache, folders
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import log
from vlgbert.pretraining.pretrain import pretrain
from vlgbert.pretraining.tree_data import BUILT_IN_SENTENCES, built_in_text
from vlgbert.syntax.spacy_trees import DEFAULT_PIPELINE, load_pipeline
from vlgbert.training.flags import load_recipe

# The first fit lives on what the backbone knows, so the encoder is held closer to it than a parser needs to be.
_DISTILLATION = 10
_PIECES_PER_WORD = 1.4
_TABLE_SECONDS = 180
# Training reaches about this share of the speed of a bare matrix product.
_EFFICIENCY = 0.6
_DEVICE_FLAGS = ("use_cpu", "bf16", "fp16", "disable_tqdm", "ddp_backend")


def _flat(text: Text) -> str:
    return " ".join((text if isinstance(text, str) else " ".join(text)).split())


def count_words(texts: Sequence[Text], most: int) -> int:
    return sum(min(len(_flat(text).split()), most) for text in texts)


def tell_duration(stored: StoredModel, trained_words: float, args: TrainingArguments, other_seconds: float = 0) -> None:
    """Estimate from this device's speed at multiplying matrices: a trained piece costs six operations a weight."""
    config = stored.config
    weights = 12 * stored.width**2 * (config.get("num_hidden_layers") or config.get("n_layers") or 12)
    matrix = torch.ones(1024, 1024, device=args.device)
    timings = []
    for _ in range(4):
        started = time.perf_counter()
        (matrix @ matrix).sum().item()
        timings.append(time.perf_counter() - started)
    speed = 2 * 1024**3 / min(timings) * _EFFICIENCY * args.world_size * (1 + args.bf16)
    minutes = (6 * weights * trained_words * _PIECES_PER_WORD / speed + other_seconds) / 60
    log.info(f"Expect this to take roughly {max(1, round(minutes)):,} minute(s) on this machine.")


def cached_encoder(
    recipe: str, args: TrainingArguments, finetuning_words: float, language: str = ENGLISH
) -> str | Path:
    """For text that is not English, the recipe's backbone as it is."""
    settings = load_recipe(recipe, "pretrain")
    if settings.get("from_scratch") or not settings.get("model_name_or_path"):
        raise VLGBertError(f"The {recipe} recipe pretrains from scratch. Do that first, and pass --model_name_or_path.")
    own = {
        "num_train_epochs": 1,
        "tag_weight": 0,
        "distillation_weight": _DISTILLATION * settings.get("distillation_weight", 0),
    }
    backbone = StoredModel(settings["model_name_or_path"])
    if language != ENGLISH:
        log.warning(
            f"The texts' language is {language!r} (--language overrules that), so the English lookup table and the "
            f"English parser's trees are left out, and this starts from {backbone.name}."
            + " --recipe multilingual has an encoder for many languages."
            * (recipe != "multilingual")
        )
        tell_duration(backbone, finetuning_words, args)
        return backbone.name
    folder = cache.cache_folder("encoder", settings, own, BUILT_IN_SENTENCES, backbone.revision)
    with cache.building(folder) if args.process_index == 0 else nullcontext():
        if broadcast_object_list([folders.is_finished(folder / "pretrained")])[0]:
            log.info(f"Starting from the encoder in {folder}, which an earlier run made.")
            tell_duration(backbone, finetuning_words, args)
            return folder / "pretrained"

        load_pipeline(DEFAULT_PIPELINE)
        log.info(f"No checkpoint is named, so first, and only this once: the lookup table and an encoder, in {folder}.")
        source = built_in_text(BUILT_IN_SENTENCES)
        words = count_words(list(read_lines(source)), 500)
        tell_duration(backbone, 2 * words + finetuning_words, args, _TABLE_SECONDS)
        shared = {name: getattr(args, name) for name in _DEVICE_FLAGS}
        pretrain(folder / "pretrained", recipe=recipe, train_file=source, overwrite=True, **own, **shared)
    return folder / "pretrained"
