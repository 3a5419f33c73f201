"""When each flag of `vlgbert pretrain` has no effect."""

from vlgbert.hub.stored import StoredModel
from vlgbert.pretraining.objective import Objective
from vlgbert.pretraining.starting_model import Start, StartSettings, can_ground, uses_table
from vlgbert.pretraining.training_data import Sources
from vlgbert.unused_flags import Rule

_SYNTAX = "relation_weight tag_weight task_loss mu mu_growth mu_max multiplier_limit syntax_head reset_syntax_head"
_SCENES = "vision_model trust_remote_code contrastive_weight visual_words visual_word_weight max_scene_length"


def data_rules(sources: Sources, objective: Objective) -> list[Rule]:
    text, paired = sources.text, sources.paired
    scores_batches = paired.validation_pairs or (text.validation_file and not objective.syntax_weight)
    return [
        *text.rules(reads_built_in_text=bool(objective.syntax_weight) and not text.has_text),
        (not text.has_text and not objective.syntax_weight, "without --train_file", "sentences_per_input"),
        (
            not paired.pairs,
            "without --pairs. To ground with it, give it to `vlgbert ground`, and that table to --grounding",
            "vision_model",
        ),
        (not paired.pairs, "without --pairs", "image_column caption_column trust_remote_code"),
        (objective.text_only, "with --text_only", _SCENES),
        (not objective.joins_pairs, "without --joins_pairs", "max_scene_length"),
        (not objective.visual_words, "without --visual_words", "visual_word_weight"),
        (
            not text.validation_file and not paired.validation_pairs,
            "without --validation_file or --validation_pairs",
            "do_eval eval_on_start per_device_eval_batch_size",
        ),
        (not scores_batches, "on trees, which are scored in batches of a size in tokens", "per_device_eval_batch_size"),
        (
            True,
            "in pretraining, whose batches follow a fixed plan",
            "train_sampling_strategy dataloader_drop_last dataloader_in_order auto_find_batch_size",
        ),
        (True, "in pretraining", "label_smoothing_factor do_predict use_liger_kernel"),
    ]


def objective_rules(options: StartSettings, stored: StoredModel | None, objective: Objective) -> list[Rule]:
    is_pretrained = stored is not None and not options.from_scratch
    has_table, adds_tokens_only = uses_table(options, stored), options.grounding_control == "tokens_only"
    masks_words = objective.masked_word_weight
    reads_table = (
        not is_pretrained
        or adds_tokens_only
        or options.visual_share
        or objective.visual_weight
        or objective.contrastive_weight
        or getattr(options, "domain_words", None) == "grounded"
    )
    return [
        (not objective.syntax_weight, "when no trees are learnt", _SYNTAX),
        (not objective.mu, "with --mu 0", "mu_growth mu_max multiplier_limit"),
        (objective.mu_growth == 1, "without --mu_growth", "mu_max"),
        (objective.mu >= objective.mu_max, "when --mu is at --mu_max already", "mu_growth"),
        (
            not (stored and is_pretrained and "syntax" in stored.heads),
            "on a start that has no syntax head",
            "reset_syntax_head",
        ),
        (not masks_words, "without --masked_word_weight", "head_warmup_steps"),
        (not masks_words and not objective.visual_word_weight, "without --masked_word_weight", "mask_probability"),
        (not is_pretrained, "on a start from scratch", "visual_share head_warmup_steps"),
        (not has_table, "without a table; see --grounding", "grounding_control visual_share"),
        (adds_tokens_only, "with --grounding_control tokens_only", "visual_share"),
        (
            not can_ground(options, stored),
            "without a table's vectors; see --grounding",
            "visual_weight word_space_weight words_per_step",
        ),
        (not objective.visual_weight, "without --visual_weight", "word_space_weight words_per_step"),
        (not objective.word_space_weight, "without --word_space_weight", "words_per_step"),
        (has_table and not reads_table, "without --visual_weight or --visual_share", "grounding grounding_control"),
    ]


def start_rules(start: Start) -> list[Rule]:
    """Return the rules that only the loaded model and the corpus settle."""
    return [
        (not start.has_new_masked_word_head, "on a start that has a masked-word head", "head_warmup_steps"),
        (not start.model.config.word_tags, "on single sentences that have no tags", "tag_weight"),
    ]
