"""When fine-tuning names no checkpoint: ground and pretrain one on the user's own texts, once."""

import random
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import TrainingArguments

from vlgbert.corpora.examples import Text
from vlgbert.errors import VLGBertError
from vlgbert.grounding.wordnet_text import example_sentences
from vlgbert.hub import cache, folders
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import log
from vlgbert.pretraining.pretrain import pretrain
from vlgbert.syntax.spacy_trees import DEFAULT_PIPELINE, load_pipeline
from vlgbert.training.flags import load_recipe

_OWN_WORDS = 80_000
_BUILT_IN_SENTENCES = 4000
_PIECES_PER_WORD = 1.4
_TABLE_SECONDS = 45
# Training reaches about this share of the speed of a bare matrix product.
_EFFICIENCY = 0.6
_DEVICE_FLAGS = ("seed", "use_cpu", "bf16", "fp16", "disable_tqdm", "ddp_backend")


def _flat(text: Text) -> str:
    return " ".join((text if isinstance(text, str) else " ".join(text)).split())


def count_words(texts: Sequence[Text], most: int) -> int:
    return sum(min(len(_flat(text).split()), most) for text in texts)


def tell_duration(stored: StoredModel, trained_words: float, args: TrainingArguments, other_seconds: float = 0) -> None:
    """Estimate from this device's speed at multiplying matrices: a trained piece costs six operations a weight."""
    config = stored.config
    width = config.get("hidden_size") or config.get("dim") or 768
    weights = 12 * width**2 * (config.get("num_hidden_layers") or config.get("n_layers") or 12)
    matrix = torch.ones(1024, 1024, device=args.device)
    timings = []
    for _ in range(4):
        started = time.perf_counter()
        (matrix @ matrix).sum().item()
        timings.append(time.perf_counter() - started)
    speed = 2 * 1024**3 / min(timings) * _EFFICIENCY * args.world_size
    minutes = (6 * weights * trained_words * _PIECES_PER_WORD / speed + other_seconds) / 60
    log.info(f"Expect this to take roughly {max(1, round(minutes)):,} minute(s) on this machine.")


def cached_encoder(recipe: str, texts: Sequence[Text], args: TrainingArguments, finetuning_words: float) -> Path:
    settings = load_recipe(recipe, "pretrain")
    if settings.get("from_scratch") or not settings.get("model_name_or_path"):
        raise VLGBertError(f"The {recipe} recipe pretrains from scratch. Do that first, and pass --model_name_or_path.")
    load_pipeline(DEFAULT_PIPELINE)
    own = sorted(set(map(_flat, texts)))
    random.Random(0).shuffle(own)
    lines, words = example_sentences(_BUILT_IN_SENTENCES, seed=0), 0
    while own and words < _OWN_WORDS:
        lines.append(" ".join(own.pop().split()[:500]))
        words += len(lines[-1].split())
    backbone = StoredModel(settings["model_name_or_path"])
    folder = cache.cache_folder("encoder", lines, settings, args.seed, backbone.revision)
    if folders.is_finished(folder / "pretrained"):
        log.info(f"Starting from the encoder in {folder}, which an earlier run made from these texts.")
        tell_duration(backbone, finetuning_words, args)
        return folder / "pretrained"

    log.info(
        f"No checkpoint is named, so first: the lookup table, and syntax from your texts and WordNet's, "
        f"kept in {folder}."
    )
    tell_duration(backbone, 1.4 * count_words(lines, 500) + finetuning_words, args, _TABLE_SECONDS)
    source = folder / "own-and-built-in-texts.txt"
    if args.should_save and not source.exists():
        with folders.replacing(source) as scratch:
            scratch.write_text("\n".join(lines), encoding="utf-8")
    args.distributed_state.wait_for_everyone()
    shared = {name: getattr(args, name) for name in _DEVICE_FLAGS}
    pretrain(folder / "pretrained", recipe=recipe, train_file=source, num_train_epochs=1, overwrite=True, **shared)
    return folder / "pretrained"
