"""The rules that say when one of transformers' `TrainingArguments` has no effect on our Trainer."""

from transformers import TrainingArguments

from vlgbert.unused_flags import Rule

_PREDICTION_LOOP = (
    "bf16_full_eval fp16_full_eval prediction_loss_only eval_do_concat_batches eval_use_gather_object "
    "eval_accumulation_steps include_for_metrics batch_eval_metrics"
)
_DISTRIBUTED = (
    "ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph ddp_timeout "
    "log_level_replica log_on_each_node save_on_each_node"
)
_WORKERS = "dataloader_persistent_workers dataloader_multiprocessing_context dataloader_in_order"


def argument_rules(args: TrainingArguments, publishes: bool) -> list[Rule]:
    """Return the rules for these arguments. `publishes` says whether the user asked for --push_to_hub."""
    optimiser, schedule = (getattr(name, "value", name) for name in (args.optim, args.lr_scheduler_type))
    evaluates_by_step = args.eval_strategy == "steps"
    checkpoints_gradients = args.gradient_checkpointing or getattr(args, "activation_checkpointing", False)
    return [
        (True, "here, since vlgbert scores a model with its own code", _PREDICTION_LOOP),
        (
            True,
            "here, since vlgbert builds its batches and its loss itself",
            "average_tokens_across_devices remove_unused_columns label_names length_column_name",
        ),
        (True, "on an encoder", "use_cache"),
        (True, "here, since only the finished model is pushed", "hub_strategy hub_always_push"),
        (not publishes, "without --push_to_hub", "hub_model_id hub_private_repo hub_revision hub_token"),
        (not evaluates_by_step, "without --eval_strategy steps", "eval_steps"),
        (
            args.eval_strategy == "no",
            "when nothing is evaluated during training",
            "eval_delay metric_for_best_model greater_is_better",
        ),
        (args.save_strategy != "steps", "without --save_strategy steps", "save_steps"),
        (args.save_strategy == "no", "with --save_strategy no", "save_total_limit"),
        (
            args.logging_strategy != "steps" and not evaluates_by_step,
            "without --logging_strategy steps",
            "logging_steps",
        ),
        (schedule in ("constant", "reduce_lr_on_plateau"), f"with --lr_scheduler_type {schedule}", "warmup_steps"),
        (
            optimiser in ("sgd", "adafactor", "adagrad", "rmsprop"),
            f"with --optim {optimiser}",
            "adam_beta1 adam_beta2 adam_epsilon",
        ),
        (not optimiser.startswith(("galore", "apollo")), f"with --optim {optimiser}", "optim_target_modules"),
        (
            not checkpoints_gradients,
            "without --gradient_checkpointing",
            "gradient_checkpointing_kwargs activation_checkpointing_kwargs",
        ),
        (not args.use_liger_kernel, "without --use_liger_kernel", "liger_kernel_config"),
        (args.world_size == 1, "with one process", _DISTRIBUTED),
        (not args.dataloader_num_workers, "without --dataloader_num_workers", _WORKERS),
        (args.device.type == "cpu", "on a CPU", "dataloader_pin_memory torch_empty_cache_steps"),
        (
            not args.report_to,
            "without --report_to",
            "run_name project trackio_space_id trackio_bucket_id trackio_static_space_id",
        ),
    ]
