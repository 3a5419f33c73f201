"""The settings of a pretraining run: the recipe, the user's flags, and the adjustments that the data calls for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from transformers import TrainingArguments

from vlgbert.corpora.files import read_lines
from vlgbert.errors import VLGBertError
from vlgbert.logs import log
from vlgbert.pretraining.objective import Objective, ObjectiveSettings
from vlgbert.pretraining.paired.pair_data import PairData
from vlgbert.pretraining.starting_model import StartSettings
from vlgbert.pretraining.terms import extra_weight_flags
from vlgbert.pretraining.tree_data import TreeData
from vlgbert.syntax.shards import Corpus
from vlgbert.training.flags import check_names, fill, flag, load_recipe
from vlgbert.unused_flags import check_flags

_REPLAYED_WORDS_PER_RUN = 30_000
_FEWEST_WORDS_PER_STEP, _MOST_WORDS_PER_STEP = 24, 160


@dataclass
class PretrainSettings(StartSettings):
    """The settings of `pretrain` that concern neither the data nor the loss."""

    domain_words: str | None = flag(
        None, "Words to mask more often: 'grounded' for those in the lookup table, or a file with one word a line."
    )
    head_warmup_steps: int = flag(
        200, "How many steps a new masked language modelling head first trains alone, on the frozen encoder."
    )
    dry_run: bool = flag(False, "Time a few steps and estimate the whole run. Nothing is written to --output_dir.")


SETTINGS = (PretrainSettings, TreeData, PairData, ObjectiveSettings, TrainingArguments)


def resolve_settings(recipe: str, user_flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the recipe's settings, overridden by the user's flags.

    A recipe's setting is dropped or turned off where the flags replace it in another form, or rule it out.
    """
    settings = load_recipe(recipe, "pretrain")
    if user_flags.get("pairs") or settings.get("pairs"):
        settings.update(load_recipe(recipe, "pairs"))
    if user_flags.get("train_file") or user_flags.get("built_in_text"):
        settings.pop("dataset_name", None)
    if "num_train_epochs" in user_flags:
        settings.pop("max_steps", None)
    settings.update(user_flags)
    check_names(SETTINGS, {name: value for name, value in settings.items() if name not in extra_weight_flags()})
    if settings.get("from_scratch") or not settings.get("model_name_or_path"):
        settings.update(_without_teacher(settings, user_flags))
    if not settings.get("train_file") and not settings.get("dataset_name"):
        # The built-in text has one sentence a line, so it cannot teach where sentences start.
        settings["tag_weight"] = user_flags.get("tag_weight", 0)
    if not settings.get("validation_file") and not settings.get("validation_pairs"):
        if user_flags.get("eval_strategy", "no") != "no":
            raise VLGBertError("--eval_strategy needs --validation_file or --validation_pairs.")
        settings["eval_strategy"] = "no"
    if settings.get("load_best_model_at_end"):
        settings.setdefault("metric_for_best_model", _default_metric(settings))
    return settings


def _without_teacher(settings: Mapping[str, Any], user_flags: Mapping[str, Any]) -> dict[str, float]:
    """Return the weights to set to 0 when training from scratch, because their terms need a pretrained model."""
    for name in ("distillation_weight", "word_space_weight"):
        if user_flags.get(name):
            raise VLGBertError(
                f"--{name} needs a pretrained model as its teacher. Leave it out, or drop --from_scratch."
            )
    weights: dict[str, float] = {}
    if settings.get("distillation_weight"):
        log.warning("A model trained from scratch has no teacher, so the recipe's distillation is off.")
        weights["distillation_weight"] = 0
    if settings.get("visual_weight"):
        weights["word_space_weight"] = 0
    return weights


def _default_metric(settings: Mapping[str, Any]) -> str:
    """Return the validation metric that selects the best checkpoint."""
    if settings.get("validation_file"):
        return "las" if settings.get("syntax_weight", 1) else "masked_word_loss"
    return "alignment_loss" if settings.get("joins_pairs") else "contrastive_loss"


def objective_from(settings: Mapping[str, Any]) -> Objective:
    """Return the objective that the settings describe."""
    extra_weights = {name: settings[name] for name in extra_weight_flags() if name in settings}
    return fill(Objective, {**settings, "extra_weights": extra_weights})


def without_english_resources(
    language: str,
    options: PretrainSettings,
    objective: Objective,
    corpus: Corpus | None,
    user_flags: Mapping[str, object],
) -> tuple[PretrainSettings, Objective]:
    """Return the settings for text that is not English, without the built-in table or an English parser's trees."""
    reason = f"The text's language is {language!r} (--language overrides that), so"
    if options.grounding in (None, "paper") and not user_flags.get("grounding") and not options.grounding_control:
        log.warning(f"{reason} the English lookup table is left out.")
        options = replace(options, grounding="none")
    if objective.syntax_weight and corpus and any(name.startswith("en_") for name in corpus.parsers):
        why = f"on text in the language {language!r}, which an English parser cannot read"
        check_flags(user_flags, [(True, why, "syntax_weight")])
        log.warning(
            f"{reason} the English parser's trees are left out, and the model trains on masked language modelling. "
            "To train a parser, give a treebank, or a --spacy_model for that language."
        )
        objective = replace(objective, syntax_weight=0, masked_word_weight=objective.masked_word_weight or 1)
    return options, objective


def default_words_per_step(args: TrainingArguments, inputs_per_epoch: float) -> int:
    """Return how many of the table's words to train on in each step, as a multiple of 8.

    Learning the table takes about the same number of words in any run, so a short run needs more in each step.
    """
    inputs_per_step = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
    steps = args.max_steps if args.max_steps > 0 else args.num_train_epochs * inputs_per_epoch / inputs_per_step
    words = min(max(_REPLAYED_WORDS_PER_RUN / steps, _FEWEST_WORDS_PER_STEP), _MOST_WORDS_PER_STEP)
    return 8 * round(words / 8)


def read_domain_words(options: PretrainSettings, objective: Objective) -> Collection[str]:
    """Return the words in the file that --domain_words names, or no words if it names no file."""
    if options.domain_words and not objective.masked_word_weight:
        raise VLGBertError("--domain_words needs --masked_word_weight above 0.")
    if options.domain_words in (None, "grounded"):
        return ()
    if words := [word for line in read_lines(str(options.domain_words)) for word in line.split()]:
        return words
    raise VLGBertError(f"{options.domain_words} holds no words.")
