"""`vlgbert pretrain`: from a recipe, a corpus and a table to a finished checkpoint with its card."""

import copy
import statistics
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, make_dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from safetensors.torch import save_file
from transformers import TrainerCallback, TrainingArguments, set_seed

from vlgbert.corpora.files import as_list, read_lines
from vlgbert.corpora.language import ENGLISH
from vlgbert.errors import VLGBertError
from vlgbert.hub import folders
from vlgbert.hub.scratch import scratch_folder
from vlgbert.hub.training_rows import TrainingRows
from vlgbert.logs import log
from vlgbert.pretraining.lagrangian_trainer import AugmentedLagrangianTrainer
from vlgbert.pretraining.objective import Objective
from vlgbert.pretraining.paired.pair_data import PairData
from vlgbert.pretraining.pretrain_flags import data_rules, objective_rules, start_rules
from vlgbert.pretraining.starting_model import (
    Start,
    StartSettings,
    build_start,
    can_ground,
    check_start,
    load_table,
    vision_model_for,
)
from vlgbert.pretraining.terms import all_terms
from vlgbert.pretraining.training_curves import plot_pretraining
from vlgbert.pretraining.training_data import Sources
from vlgbert.pretraining.tree_data import TreeData
from vlgbert.training import checkpoints
from vlgbert.training.flags import DEFAULT_RECIPE, check_names, fill, flag, load_recipe, taking
from vlgbert.training.runs import Run, training_arguments, with_precision
from vlgbert.training.trainer import STATE_FILE
from vlgbert.unused_flags import check_flags

KIND = "pretrained model"
_DRY_RUN_STEPS = 6
_WORDS_PER_RUN, _FEWEST_WORDS, _MOST_WORDS = 30_000, 24, 160


@dataclass
class PretrainSettings(StartSettings):
    domain_words: str | None = flag(None, "Mask these more often: 'grounded', or a file with one word a line.")
    head_warmup_steps: int = flag(200, "Steps that a new masked-word head trains alone, on the frozen encoder.")
    dry_run: bool = flag(False, "Time a few steps, project the whole run, and write nothing to --output_dir.")


# A term that `Objective` does not name gets its weight's flag here.
_WEIGHTS = [(f"{term.name}_weight", float, flag(0.0, term.__doc__ or "")) for term in all_terms()]
AllWeights = make_dataclass(
    "AllWeights",
    [own for own in _WEIGHTS if not hasattr(Objective, own[0])],
    bases=(Objective,),
    namespace={"__module__": __name__},
)
SETTINGS = (PretrainSettings, TreeData, PairData, AllWeights, TrainingArguments)
MakeTrainer = Callable[[TrainingArguments, Objective], AugmentedLagrangianTrainer]


@taking(PretrainSettings, TreeData, PairData, AllWeights)
def pretrain(output_dir: str | Path, *, recipe: str = DEFAULT_RECIPE, **overrides: object) -> dict[str, float]:
    """Pretrain into `output_dir`, resuming an unfinished run there, and return the results.

    Keyword arguments are the flags of `vlgbert pretrain --help`, `TrainingArguments` included, and override the recipe.
    """
    settings = _settings(recipe, overrides)
    check_names(SETTINGS, settings)
    settings = with_precision(settings, Path(output_dir), cast(str | None, settings.get("model_name_or_path")))
    options, data, paired = fill(PretrainSettings, settings), fill(TreeData, settings), fill(PairData, settings)
    objective: Objective = fill(AllWeights, settings)
    args = training_arguments(settings, output_dir)
    run = Run(args, options, {"recipe": recipe, **settings}, keeps_checkpoints="save_total_limit" in overrides)
    sources = Sources(data, paired, objective, args, options.max_train_samples, options.dry_run)
    read = (data.train_file, data.validation_file, paired.pairs, paired.validation_pairs)
    with run.claiming([options.grounding, *(path for paths in read for path in as_list(paths))]):
        return _pretrain(run, options, sources, objective, overrides)


def _pretrain(
    run: Run, options: PretrainSettings, sources: Sources, objective: Objective, given: Mapping[str, object]
) -> dict[str, float]:
    args, asked = run.args, asdict(objective)
    stored = check_start(options)
    listed_words = _listed_words(options, objective)
    run.check_flags(given, [*data_rules(sources, objective), *objective_rules(options, stored, objective)])
    sources.open_text()
    language = options.language or sources.language
    if language != ENGLISH:
        objective = _without_english(language, options, sources, objective, given)
        run.check_flags(given, objective_rules(options, stored, objective))
        run.record(grounding=options.grounding)
    table = load_table(options, stored)
    vision_model = None
    if sources.paired.pairs:
        vision_model = vision_model_for(sources.paired.vision_model, options, stored, table, objective)
        sources.open_pairs(vision_model)
    if not can_ground(options, stored):
        objective = replace(objective, visual_weight=0)
    if "words_per_step" not in run.settings and objective.visual_weight and objective.word_space_weight:
        objective = replace(objective, words_per_step=_words_per_step(args, sources.inputs))

    set_seed(args.seed)
    start = build_start(options, stored, table, objective, sources.corpus, args.seed, sources.pairs, vision_model)
    run.check_flags(given, start_rules(start))
    if (positions := start.model.config.positions) < objective.max_seq_length:
        log.warning(f"The model reads at most {positions} tokens, so --max_seq_length is capped at that.")
        objective = replace(objective, max_seq_length=positions)
    if objective.sees_scenes:
        objective = replace(objective, visual_words=start.model.config.visual_words)
    run.record(**{name: value for name, value in asdict(objective).items() if value != asked[name]})
    if options.max_train_samples:
        run.record(max_train_samples=min(options.max_train_samples, sources.samples))
    is_grounded = options.domain_words == "grounded"
    domain_words = (
        ([e["word"] for e in table.entries] if table else start.tokenizer.concepts) if is_grounded else listed_words
    )
    if is_grounded and not domain_words:
        raise VLGBertError("--domain_words grounded needs a table. Without one, give a file of words.")

    def make_trainer(args: TrainingArguments, objective: Objective) -> AugmentedLagrangianTrainer:
        return AugmentedLagrangianTrainer(
            start.model,
            args,
            train_dataset=sources.sentences,
            eval_dataset=sources.validation.sentences if sources.validation else (),
            processing_class=start.tokenizer,
            objective=objective,
            domain_words=domain_words,
            head_learning_rate=options.head_learning_rate,
            table=start.table,
            pairs=sources.pairs,
            eval_pairs=sources.validation_pairs,
        )

    if options.dry_run:
        return _dry_run(make_trainer, args, objective)
    chooses_best = args.load_best_model_at_end and sources.validation and sources.validation.digests
    others = [table and table.content_digest(), sorted(domain_words), sources.vision_revision, chooses_best]
    run.begin(sources.digests, stored, others)
    if start.has_new_masked_word_head and not any(map(checkpoints.is_whole, checkpoints.checkpoints(run.folder))):
        _warm_up_head(make_trainer, start, args, objective, options.head_warmup_steps)
    trainer = make_trainer(args, objective)
    start.table = table = None  # The terms have taken what they need of its hundreds of megabytes.
    results = trainer.train(args.resume_from_checkpoint or True).metrics
    if trainer.cut_sentences:
        log.warning(
            f"Cut a sentence to {objective.max_seq_length} tokens {trainer.cut_sentences:,} time(s); "
            "see --max_seq_length."
        )
    scores = _final_scores(trainer) if sources.held_out else {}
    results = {
        "steps": trainer.state.global_step,
        "train_runtime": results["train_runtime"],
        "cut_sentences": trainer.cut_sentences,
        **({"skipped_files": sources.pairs.skipped} if sources.pairs else {}),
        "multiplier_norm": trainer.multipliers.norm().item(),
        **{f"eval_{name}": value for name, value in scores.items()},
    }
    if args.should_save:
        metrics = {name: value for name, value in scores.items() if name != "words"}
        with run.finishing(
            KIND,
            start.model,
            start.tokenizer,
            grounding=start.model.config.grounding,
            scheme=start.model.config.syntax_scheme,
            from_scratch=options.from_scratch or not options.model_name_or_path,
            vision_model=start.model.config.vision_model,
            data=sources.described(),
            steps=results["steps"],
            language=language,
            evaluation={"data": ", ".join(sources.held_out), "split": "validation", "metrics": metrics}
            if metrics
            else None,
        ) as scratch:
            if stored and (learnt := TrainingRows.load(stored).inherited()) != TrainingRows():
                learnt.save(scratch)  # An encoder that was a classifier still knows those rows' labels.
            folders.write_json(scratch / "all_results.json", results)
            folders.write_json(scratch / "log_history.json", trainer.state.log_history)
            save_file({"multipliers": trainer.multipliers.cpu()}, scratch / STATE_FILE)
            plot_pretraining(trainer.state.log_history, scratch / "training.png")
    trainer.accelerator.wait_for_everyone()
    return results


def _without_english(
    language: str, options: PretrainSettings, sources: Sources, objective: Objective, given: Mapping[str, object]
) -> Objective:
    """Leave out what was made for English. It changes `options`."""
    reason = f"The text's language is {language!r} (--language overrules that), so"
    if options.grounding in (None, "paper") and not given.get("grounding") and not options.grounding_control:
        log.warning(f"{reason} the English lookup table is left out.")
        options.grounding = "none"
    if objective.syntax_weight and sources.corpus and any(name.startswith("en_") for name in sources.corpus.parsers):
        why = f"on text in the language {language!r}, which an English parser cannot read"
        check_flags(given, [(True, why, "syntax_weight")])
        log.warning(
            f"{reason} the English parser's trees are left out, and the model learns masked words. "
            "For trees, give a treebank, or a --spacy_model for that language."
        )
        return replace(objective, syntax_weight=0, masked_word_weight=objective.masked_word_weight or 1)
    return objective


def _words_per_step(args: TrainingArguments, inputs: float) -> int:
    """The table takes about as many lessons to learn, however long the corpus."""
    steps = (
        args.num_train_epochs * inputs / (args.train_batch_size * args.gradient_accumulation_steps * args.world_size)
    )
    wanted = _WORDS_PER_RUN / (args.max_steps if args.max_steps > 0 else steps)
    return 8 * round(min(max(wanted, _FEWEST_WORDS), _MOST_WORDS) / 8)


def _settings(recipe: str, overrides: dict[str, object]) -> dict[str, object]:
    """The recipe under the user's flags, without those of its settings that the flags replace in another form."""
    settings = load_recipe(recipe, "pretrain")
    if overrides.get("pairs") or settings.get("pairs"):
        settings.update(load_recipe(recipe, "pairs"))
    if overrides.get("train_file"):
        settings.pop("dataset_name", None)
    if "num_train_epochs" in overrides:
        settings.pop("max_steps", None)
    settings.update(overrides)
    if settings.get("from_scratch") or not settings.get("model_name_or_path"):
        for name in ("distillation_weight", "word_space_weight"):
            if overrides.get(name):
                raise VLGBertError(f"--{name} needs a trained start as its teacher. Leave it out, or --from_scratch.")
        if settings.get("distillation_weight"):
            log.warning("A start from scratch has nothing to keep, so the recipe's distillation is off.")
            settings["distillation_weight"] = 0
        if settings.get("visual_weight"):
            settings["word_space_weight"] = 0
    if not settings.get("train_file") and not settings.get("dataset_name"):
        settings["tag_weight"] = overrides.get("tag_weight", 0)  # Built-in text has no sentence ends to learn from.
    if not settings.get("validation_file") and not settings.get("validation_pairs"):
        if overrides.get("eval_strategy", "no") != "no":
            raise VLGBertError("--eval_strategy needs --validation_file or --validation_pairs.")
        settings["eval_strategy"] = "no"
    if settings.get("load_best_model_at_end"):
        of_text = "las" if settings.get("syntax_weight", 1) else "masked_word_loss"
        of_pairs = "alignment_loss" if settings.get("joins_pairs") else "contrastive_loss"
        settings.setdefault("metric_for_best_model", of_text if settings.get("validation_file") else of_pairs)
    return settings


def _final_scores(trainer: AugmentedLagrangianTrainer) -> dict[str, float]:
    """The evaluation that training ended with, if it is of these weights; else a new one."""
    last = [entry for entry in trainer.state.log_history if entry["step"] == trainer.state.global_step]
    logged = {name: value for entry in last for name, value in entry.items() if name.startswith("eval_")}
    scores = logged if logged and not trainer.args.load_best_model_at_end else trainer.evaluate()
    return {name.removeprefix("eval_"): value for name, value in scores.items()}


def _listed_words(options: PretrainSettings, objective: Objective) -> Collection[str]:
    if options.domain_words and not objective.masked_word_weight:
        raise VLGBertError("--domain_words needs --masked_word_weight above 0.")
    if options.domain_words in (None, "grounded"):
        return ()
    if words := [word for line in read_lines(str(options.domain_words)) for word in line.split()]:
        return words
    raise VLGBertError(f"{options.domain_words} holds no words.")


def _side_run(args: TrainingArguments, steps: int, folder: Path) -> TrainingArguments:
    """The same settings for a short run that saves and evaluates nothing."""
    side = copy.copy(args)
    side.max_steps, side.output_dir, side.report_to = steps, str(folder), []
    side.save_strategy = side.eval_strategy = "no"
    side.load_best_model_at_end = side.eval_on_start = False
    return side


def _warm_up_head(
    make_trainer: MakeTrainer, start: Start, args: TrainingArguments, objective: Objective, steps: int
) -> None:
    """A random head's gradients would undo what the encoder knows, so it first learns alone."""
    if steps < 1:
        return
    log.info(f"The starting model has no masked-word head: warming one up for {steps} steps.")
    frozen = [
        parameter for part in start.model.children() if part is not start.model.cls for parameter in part.parameters()
    ]
    others: dict[str, Any] = {name: 0 for name, _, _ in _WEIGHTS if name != "masked_word_weight"}
    for parameter in frozen:
        parameter.requires_grad_(False)
    with scratch_folder() as folder:
        # The model stays wrapped for mixed precision: accelerate would not wrap it a second time.
        make_trainer(_side_run(args, steps, folder), replace(objective, **others)).train()
    for parameter in frozen:
        parameter.requires_grad_(True)


class _Stopwatch(TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: object, **__: object) -> None:
        self.times.append(time.perf_counter())


def _dry_run(make_trainer: MakeTrainer, args: TrainingArguments, objective: Objective) -> dict[str, float]:
    with scratch_folder() as folder:
        trainer = make_trainer(_side_run(args, _DRY_RUN_STEPS, folder), objective)
        trainer.add_callback(stopwatch := _Stopwatch())
        trainer.train()
    seconds = statistics.mean(np.diff(stopwatch.times).tolist())  # The first step also warms caches, and is left out.
    steps = trainer.planned_steps(args)
    log.info(
        f"{seconds:.2f} s a step: {steps:,} steps would take about {steps * seconds / 3600:,.2f} hours, "
        "without evaluation."
    )
    return {"seconds_per_step": seconds, "steps": steps, "projected_hours": steps * seconds / 3600}
