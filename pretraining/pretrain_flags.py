"""The rules that say when a flag of `vlgbert pretrain` has no effect."""

from vlgbert.hub.stored import StoredModel
from vlgbert.pretraining.objective import Objective
from vlgbert.pretraining.pretrain_settings import PretrainSettings
from vlgbert.pretraining.starting_model import StartingModel, has_visual_targets, uses_table
from vlgbert.pretraining.training_data import PretrainingData
from vlgbert.unused_flags import Rule

_SYNTAX_FLAGS = (
    "relation_weight tag_weight attention_weight task_loss mu mu_growth mu_max multiplier_limit syntax_head "
    "reset_syntax_head"
)
_VISUAL_INPUT_FLAGS = (
    "vision_model trust_remote_code contrastive_weight visual_words visual_word_weight max_scene_length"
)


def data_rules(data: PretrainingData, objective: Objective) -> list[Rule]:
    """Return the rules that depend on which kinds of data the run reads."""
    text, paired = data.text, data.paired
    evaluates_in_batches = paired.validation_pairs or (text.validation_file and not objective.syntax_weight)
    return [
        *text.rules(data.reads_built_in_text),
        (text.has_text, "with --train_file or --dataset_name", "built_in_text"),
        (not text.has_text and not data.reads_built_in_text, "without --train_file", "sentences_per_input"),
        (
            not paired.pairs,
            "without --pairs. To ground words in this model, run `vlgbert ground` with it, "
            "and pass the table to --grounding",
            "vision_model",
        ),
        (not paired.pairs, "without --pairs", "image_column caption_column trust_remote_code"),
        (objective.text_only, "with --text_only", _VISUAL_INPUT_FLAGS),
        (not objective.joins_pairs, "without --joins_pairs", "max_scene_length"),
        (not objective.visual_words, "without --visual_words", "visual_word_weight"),
        (
            not text.validation_file and not paired.validation_pairs,
            "without --validation_file or --validation_pairs",
            "do_eval eval_on_start per_device_eval_batch_size",
        ),
        (
            not evaluates_in_batches,
            "on trees, whose evaluation batches are sized by tokens",
            "per_device_eval_batch_size",
        ),
        (
            True,
            "in pretraining, whose batches are fixed by the seed",
            "train_sampling_strategy dataloader_drop_last dataloader_in_order auto_find_batch_size",
        ),
        (True, "in pretraining", "label_smoothing_factor do_predict use_liger_kernel"),
    ]


def objective_rules(options: PretrainSettings, stored: StoredModel | None, objective: Objective) -> list[Rule]:
    """Return the rules that depend on the loss, the lookup table and the starting model's config."""
    is_pretrained = stored is not None and not options.from_scratch
    has_table = uses_table(options, stored)
    adds_tokens_only = options.grounding_control == "tokens_only"
    masks_words = objective.masked_word_weight
    reads_table = (
        not is_pretrained
        or adds_tokens_only
        or options.visual_share
        or objective.visual_weight
        or objective.contrastive_weight
        or options.domain_words == "grounded"
    )
    return [
        (not objective.syntax_weight, "when no parser is trained", _SYNTAX_FLAGS),
        (not objective.mu, "with --mu 0", "mu_growth mu_max multiplier_limit"),
        (objective.mu_growth == 1, "without --mu_growth", "mu_max"),
        (objective.mu >= objective.mu_max, "when --mu is already at --mu_max", "mu_growth"),
        (
            not (stored and is_pretrained and "syntax" in stored.heads),
            "on a starting model that has no syntax head",
            "reset_syntax_head",
        ),
        (not masks_words, "without --masked_word_weight", "head_warmup_steps"),
        (not masks_words and not objective.visual_word_weight, "without --masked_word_weight", "mask_probability"),
        (not is_pretrained, "when training from scratch", "visual_share head_warmup_steps freeze_lower_layers"),
        (not has_table, "without a lookup table (see --grounding)", "grounding_control visual_share"),
        (adds_tokens_only, "with --grounding_control tokens_only", "visual_share"),
        (
            not has_visual_targets(options, stored),
            "without a lookup table's vectors (see --grounding)",
            "visual_weight word_space_weight words_per_step",
        ),
        (not objective.visual_weight, "without --visual_weight", "word_space_weight words_per_step"),
        (not objective.word_space_weight, "without --word_space_weight", "words_per_step"),
        (has_table and not reads_table, "without --visual_weight or --visual_share", "grounding grounding_control"),
    ]


def loaded_model_rules(start: StartingModel) -> list[Rule]:
    """Return the rules that can be checked only after the model and the corpus are loaded."""
    return [
        (
            not start.has_new_masked_word_head,
            "on a starting model that has a masked language modelling head",
            "head_warmup_steps",
        ),
        (not start.model.config.word_tags, "on single sentences that have no tags", "tag_weight"),
    ]
