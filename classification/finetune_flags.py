"""The rules for when a flag of `finetune` has no effect, and so is refused."""

from collections.abc import Mapping

from vlgbert.classification.labelled_data import LabelledData
from vlgbert.classification.starting_classifier import FinetuneSettings, takes_our_head
from vlgbert.corpora.tasks import Task
from vlgbert.hub.stored import StoredModel
from vlgbert.unused_flags import Rule

_GRADIENT_STEPS = (
    "learning_rate head_learning_rate max_steps min_steps warmup_steps weight_decay dropout "
    "attention_dropout per_device_train_batch_size gradient_accumulation_steps lr_scheduler_type optim "
    "label_smoothing_factor syntax_weight class_weights"
)


def data_rules(data: LabelledData) -> list[Rule]:
    """Return the rules that hold before any file is read."""
    has_table = data.train_file or data.dataset_name
    return [
        (
            not data.dataset_name,
            "without --dataset_name",
            "dataset_config_name train_split validation_split test_split",
        ),
        (data.validation_file, "with --validation_file", "validation_split validation_share sample_column"),
        (data.validation_split, "with --validation_split", "validation_share"),
        (data.test_file, "with --test_file", "test_split"),
        (not data.validation_file, "without --validation_file", "validation_sheet"),
        (not data.test_file, "without --test_file", "test_sheet"),
        (not (has_table or data.validation_file or data.test_file), "without a file", "text_column"),
        (not has_table, "without training data", "label_column sample_column label_separator minus_one empty_labels"),
    ]


def model_rules(
    options: FinetuneSettings, start: StoredModel | None, task: Task, rows: int, given: Mapping[str, object]
) -> list[Rule]:
    """Return the rules that depend on the starting model and the task. Without a `start`, the recipe builds one."""
    is_probe_alone = given.get("num_train_epochs") == 0 and "max_steps" not in given
    lacks = {head: start is not None and head not in start.heads for head in ("syntax", "visual")}
    return [
        (not rows, "without labelled rows", f"{_GRADIENT_STEPS} max_train_samples validation_share"),
        (not rows and not is_probe_alone, "without labelled rows", "num_train_epochs"),
        (is_probe_alone, "with --num_train_epochs 0", _GRADIENT_STEPS),
        (not task.has_classes, "on regression, which has no classes", "class_weights"),
        (not task.is_exclusive, "unless each row has one label", "label_smoothing_factor"),
        ({"num_train_epochs", "max_steps"} & set(given), "with --num_train_epochs or --max_steps", "min_steps"),
        (start, "with --model_name_or_path, whose grounding is fixed. Give it to `vlgbert pretrain`", "grounding"),
        (options.grounding == "none", "with --grounding none", "visual_weight"),
        (not options.keep_syntax, "with --no_keep_syntax", "syntax_weight"),
        (lacks["syntax"], "on a model without a syntax head", "keep_syntax syntax_weight"),
        (lacks["visual"], "on a model without a visual head", "visual_weight"),
        (
            start and not takes_our_head(start),
            "on this architecture, which keeps its own head and dropout",
            "pooling dropout attention_dropout first_fit",
        ),
    ]
