"""Manage a training run's settings and its output folder: lock the folder, resume in it, and save the result."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments

from vlgbert.errors import VLGBertError
from vlgbert.hub import folders
from vlgbert.hub.cards import public_name, write_card
from vlgbert.hub.loading import gains_from_bfloat16, has_bfloat16
from vlgbert.hub.publishing import check_access, push
from vlgbert.hub.stored import StoredModel, hub_license
from vlgbert.logs import log
from vlgbert.training import checkpoints
from vlgbert.training.argument_rules import argument_rules
from vlgbert.training.flags import fill, flag
from vlgbert.training.trainer import use_one_gpu
from vlgbert.unused_flags import Rule, check_flags

_STARTED = "started.json"
# The keys of the digests that this file holds beside the settings. Version 0.1.0 recorded only the first.
_DIGESTS = _DATA, _START, _OTHER_INPUTS = "data", "starting model", "other inputs"
# Prefixes of the settings that do not affect the weights. They may change on resuming, and are left off the card.
_INCIDENTAL = (
    *("hub_", "push_to_hub", "overwrite", "log", "disable_tqdm", "dataloader_", "report_to", "run_name", "save_"),
    *("resume_from", "output_dir", "num_proc", "ddp_", "eval_steps", "license", "do_", "dry_run"),
)


@dataclass
class RunSettings:
    """The settings that `pretrain` and `finetune` share, beside `TrainingArguments`."""

    model_name_or_path: str | None = flag(None, "The checkpoint to start from: a folder or a Hub id.")
    head_learning_rate: float | None = flag(None, "The learning rate of the heads; if unset, --learning_rate.")
    dropout: float | None = flag(None, "The dropout rate of hidden states; if unset, the checkpoint's.")
    attention_dropout: float | None = flag(
        None, "The dropout rate of attention. With 0, a CPU can use fused attention."
    )
    max_train_samples: int | None = flag(None, "Train on at most this many rows or sentences.")
    license: str = flag("apache-2.0", "The licence to state on the model card, by its id on the Hub.")
    overwrite: bool = flag(False, "Replace a finished result, or an unfinished run that has other settings.")
    language: str | None = flag(None, "The text's ISO 639 code, such as en or af. By default it is guessed.")

    def __post_init__(self) -> None:
        if self.max_train_samples is not None and self.max_train_samples < 1:
            raise VLGBertError("--max_train_samples must be at least 1.")
        if not (licence_id := hub_license(self.license)):
            raise VLGBertError(
                f"The Hub knows no licence {self.license!r}. Give --license one of its ids, "
                "such as apache-2.0, mit, cc-by-nc-4.0 or other."
            )
        self.license = licence_id
        if self.language is not None and not re.fullmatch("[a-z]{2,3}", self.language):
            raise VLGBertError(
                f"--language takes a code of two or three lower-case letters, such as en, not {self.language!r}."
            )
        if not all(rate is None or 0 <= rate < 1 for rate in (self.dropout, self.attention_dropout)):
            raise VLGBertError("--dropout and --attention_dropout must be at least 0 and under 1.")


def with_precision(settings: dict[str, Any], folder: Path, start: str | None) -> dict[str, Any]:
    """Return the settings with a precision added, unless the user has chosen one.

    An unfinished run in `folder` keeps the precision that it began with. A new run uses bfloat16 where that is faster.
    """
    if {"bf16", "fp16", "tf32"} & set(settings) or os.environ.get("ACCELERATE_MIXED_PRECISION", "no") != "no":
        return settings
    if checkpoints.checkpoints(folder) and (folder / _STARTED).exists() and not settings.get("overwrite"):
        earlier = folders.read_json(folder / _STARTED)
        return {**settings, "bf16": earlier["bf16"]} if "bf16" in earlier else settings
    device = torch.device("cpu") if settings.get("use_cpu") else default_device()
    is_faster = gains_from_bfloat16(device, StoredModel(start) if start else None)
    return {**settings, "bf16": True} if is_faster else settings


def default_device() -> torch.device:
    """Return the accelerator if there is one, and otherwise the CPU."""
    return torch.accelerator.is_available() and torch.accelerator.current_accelerator() or torch.device("cpu")


def training_arguments(settings: Mapping[str, object], folder: str | Path) -> TrainingArguments:
    """Return the `TrainingArguments` among the settings, for a run that writes to `folder`."""
    # transformers accepts bfloat16 on a CPU only with `use_cpu`.
    on_cpu = {"use_cpu": True} if settings.get("bf16") and default_device().type == "cpu" else {}
    args = fill(TrainingArguments, {**machine_defaults(), **settings, **on_cpu, "output_dir": str(folder)})
    use_one_gpu(args)
    if args.bf16 and args.device.type in ("cpu", "cuda") and not has_bfloat16(args.device):
        log.warning("This device only emulates bfloat16, which is slower than fp32.")
    return args


def _precision(args: TrainingArguments) -> str:
    return {"bf16": "bfloat16", "fp16": "fp16"}.get(args.mixed_precision, "fp32")


def machine_defaults() -> dict[str, object]:
    """Return our defaults for the `TrainingArguments` that affect only speed and reporting."""
    return {
        "dataloader_pin_memory": torch.cuda.is_available(),
        "accelerator_config": {"non_blocking": torch.cuda.is_available()},
        # The filter makes the host wait for each batch, and a loss that is not finite stops the run anyway.
        "logging_nan_inf_filter": False,
        "ddp_find_unused_parameters": False,
        "report_to": "none",
    }


class Run:
    """One training run. It protects earlier results, and records its settings so that the same command can resume it.

    Enter `claiming` first. Inside it, call `begin` before training, and enter `finishing` to save.
    """

    def __init__(
        self, args: TrainingArguments, options: RunSettings, settings: dict[str, object], keeps_checkpoints: bool
    ):
        if min(args.per_device_train_batch_size, args.per_device_eval_batch_size, args.gradient_accumulation_steps) < 1:
            raise VLGBertError("Batch sizes and --gradient_accumulation_steps must be at least 1.")
        if args.fp16 and args.device.type == "cpu":
            raise VLGBertError("--fp16 needs a GPU, and would be ignored here. On a CPU, use --bf16.")
        self._keeps_checkpoints = keeps_checkpoints
        self.args, self._options, self.folder = args, options, Path(args.output_dir)
        self.settings = {
            name: _as_json(value) for name, value in sorted(settings.items()) if not name.startswith(_INCIDENTAL)
        }
        self.settings["processes"] = args.world_size
        self._recorded: dict[str, object] = {}
        self._unused: set[str] = set()
        self._base_license: str | None = None
        # We push the model ourselves, because transformers would upload a pickle and leave out the code.
        self._repo_id = (args.hub_model_id or self.folder.resolve().name) if args.push_to_hub else None
        self._token, args.push_to_hub, args.hub_token = args.hub_token, False, None

    def record(self, **settings: object) -> None:
        """Record the values that settings really had, for the manifest and the card.

        Resuming still compares the values that the user asked for.
        """
        self._recorded.update({name: _as_json(value) for name, value in settings.items()})

    def check_flags(self, user_flags: Mapping[str, object], rules: Iterable[Rule] = ()) -> None:
        """Refuse a user's flag that has no effect. A recipe's setting that has none is left off the manifest and card.

        The rules for `TrainingArguments` always apply, so call this only when `args` are final.
        """
        self._unused |= check_flags(user_flags, [*rules, *argument_rules(self.args, bool(self._repo_id))])
        # As in transformers, --max_steps overrides the epochs without an error, so it can be added to any command.
        if self.args.max_steps > 0:
            self._unused.add("num_train_epochs")

    @contextmanager
    def claiming(self, inputs: Iterable[str | Path | None]) -> Iterator[None]:
        """Lock and check the output folder. The first rank does this, and every rank raises if it fails."""
        with ExitStack() as stack:
            refusal = None
            try:
                if self.args.process_index == 0:
                    sources = [self._options.model_name_or_path, *inputs]
                    stack.enter_context(folders.claimed(self.folder, self._options.overwrite, _STARTED, sources))
                    # A record of version 0.1.0 may hold unused settings, so only `begin` can compare it.
                    if _START in (earlier := self._earlier_record()):
                        self._resumes(earlier, self.settings)
                    if self._repo_id:
                        check_access(self._repo_id, self._token, self.args.hub_private_repo)
            except VLGBertError as error:
                refusal = str(error)
            if refusal := broadcast_object_list([refusal])[0]:
                raise VLGBertError(refusal)
            yield

    def _earlier_record(self) -> dict[str, object]:
        return folders.read_json(self.folder / _STARTED) if (self.folder / _STARTED).exists() else {}

    def _resumes(self, earlier: Mapping[str, object], current: Mapping[str, object]) -> bool:
        """Return whether the two records agree. Raise if they differ and starting again would lose checkpoints."""
        names = {*current, *set(earlier).difference(_DIGESTS)} - self._unused
        changed = sorted(name for name in names if earlier.get(name) != current.get(name))
        if changed and checkpoints.checkpoints(self.folder) and not self._options.overwrite:
            raise VLGBertError(
                f"{self.folder} holds an unfinished run that differs in its {', '.join(changed)}. "
                "Resume it with the same command and inputs, or pass --overwrite to start again."
            )
        return not changed

    def begin(self, data: object, start: StoredModel | None = None, other_inputs: object = None) -> None:
        """Record the run's inputs, and refuse to resume an unfinished run whose inputs were different.

        Call this after the inputs have passed their checks and the starting model is loaded.

        Args:
            data: Identifies the content of the training data, which may have changed under the same names.
            start: The model that was loaded; by default the one that the settings name.
            other_inputs: Identifies whatever else shapes the weights, such as a lookup table.
        """
        name = self._options.model_name_or_path
        base = start if not name or (start and start.name == str(name)) else StoredModel(name)
        start = start or base
        uses_weights = not self.settings.get("from_scratch")
        self._base_license = base.license if base else None
        current = {
            **self.settings,
            _DATA: folders.digest(data),
            _START: start and start.content_digest(uses_weights),
            _OTHER_INPUTS: folders.digest(other_inputs),
        }
        earlier = self._earlier_record()
        if earlier and _START not in earlier:
            # Without a recorded digest, the starting model counts as unchanged only if its files predate the run.
            begun = (self.folder / _STARTED).stat().st_mtime_ns
            is_same = not start or all(path.stat().st_mtime_ns <= begun for path in start.loaded_files(uses_weights))
            earlier = {_OTHER_INPUTS: current[_OTHER_INPUTS], _START: is_same and current[_START], **earlier}
        resumes = self._resumes(earlier, current)
        log.info(f"Training on {self._hardware()}." + (" For fp32, pass --bf16 false." if self.args.bf16 else ""))
        self.args.distributed_state.wait_for_everyone()
        if self.args.should_save and not resumes:
            for checkpoint in checkpoints.checkpoints(self.folder):
                if checkpoint.resolve() != Path(self.args.resume_from_checkpoint or "").resolve():
                    checkpoints.remove(checkpoint)
        if self.args.should_save:
            folders.write_json(self.folder / _STARTED, current)
        self.args.distributed_state.wait_for_everyone()

    @contextmanager
    def finishing(
        self, kind: str, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, **manifest: object
    ) -> Iterator[Path]:
        """Yield a folder for further files, then save the model and its card, and publish if asked."""
        base = self._options.model_name_or_path
        used = {name: value for name, value in self.settings.items() if name not in self._unused} | self._recorded
        with folders.staged(self.folder) as scratch:
            yield scratch
            model.save_pretrained(scratch)
            tokenizer.save_pretrained(scratch)
            folders.finish(
                scratch,
                kind,
                name=public_name(self.folder),
                base_model=public_name(base) if base else None,
                base_license=self._base_license,
                license=self._options.license,
                settings={name: _public(value) for name, value in sorted(used.items())},
                hardware=self._hardware(),
                **manifest,
            )
            write_card(scratch)
        (self.folder / _STARTED).unlink()
        for checkpoint in () if self._keeps_checkpoints else checkpoints.checkpoints(self.folder):
            checkpoints.remove(checkpoint)
        if self._repo_id:
            push(
                self.folder,
                self._repo_id,
                private=self.args.hub_private_repo,
                token=self._token,
                revision=self.args.hub_revision,
            )

    def _hardware(self) -> str:
        device = self.args.device
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
        threads = f", {torch.get_num_threads()} thread(s)" if name == "CPU" else ""
        return f"{self.args.world_size} x {name}{threads}, in {_precision(self.args)}"


def _as_json(value: object) -> object:
    """Return a setting as JSON would store it.

    A list of one item becomes that item, because the command line gives a list where Python may give a single file.
    """
    stored = json.loads(json.dumps(value, default=str))
    return stored[0] if isinstance(stored, list) and len(stored) == 1 else stored


def _public(value: object) -> object:
    """Return a setting without local paths and access tokens, so that it can be published."""
    if isinstance(value, list):
        return list(map(_public, value))
    if isinstance(value, dict):
        return {name: _public(inner) for name, inner in value.items() if "token" not in name.split("_")}
    return public_name(value) if isinstance(value, str) and ("/" in value or "\\" in value) else value
