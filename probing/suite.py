"""`vlgbert probe`: run probing tasks on encoders, and compare the results."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vlgbert.corpora.files import Paths, as_list
from vlgbert.errors import VLGBertError
from vlgbert.hub import cache, folders
from vlgbert.hub.cards import public_name
from vlgbert.logs import log
from vlgbert.probing.comparison import compare, write_report
from vlgbert.probing.composition import CompositionTask
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.measures import Outcome, Task
from vlgbert.probing.piqa import PiqaTask
from vlgbert.probing.probe_tasks import TaskSettings, load_tasks, task_rules
from vlgbert.unused_flags import check_flags

KIND = "probing study"
BASELINES = ("majority", "random")
_RANDOM_ENCODER = "random encoder"
_PARTS_FOLDER = "parts"


def probe(
    models: Paths | Mapping[str, Paths],
    tasks: Mapping[str, Paths],
    output_dir: str | Path,
    *,
    seeds: Sequence[int] = (0, 1, 2),
    baselines: Sequence[str] = BASELINES,
    tokenizer_name: str | None = None,
    device: str | None = None,
    cache_dir: str | Path | None = None,
    trust_remote_code: bool = False,
    overwrite: bool = False,
    max_train_samples: int | None = None,
    max_eval_samples: int | None = None,
    max_edge_rounds: int = TaskSettings.max_edge_rounds,
    piqa_probes: Sequence[str] = TaskSettings.piqa_probes,
    pooling: str = TaskSettings.pooling,
    adjectives: str | Path | None = None,
    min_bigram_count: int = TaskSettings.min_bigram_count,
    min_adjectives: int = TaskSettings.min_adjectives,
    max_contexts: int = TaskSettings.max_contexts,
    probe_device: str | None = None,
    word_half: str | None = None,
    table: str | Path | None = None,
) -> dict[str, Any]:
    """Probe each model, compare all with the first, and write the report to `output_dir`. An interrupted run resumes.

    Args:
        models: Folders or Hub ids. Or a mapping from names to one checkpoint each, or to one for each seed.
        tasks: Each task's name, with the folder or files of its data.

    `vlgbert probe --help` describes the other arguments.

    Returns:
        What `results.json` holds: `scores`, `differences`, `curves`, `data` and `settings`.
    """
    seeds, baselines = list(dict.fromkeys(seeds)), as_list(baselines)
    by_model = _checkpoints_by_model(models, seeds)
    if set(baselines) - set(BASELINES):
        raise VLGBertError(f"--baselines takes {' and '.join(BASELINES)}, or nothing.")
    folder = Path(output_dir)
    settings = TaskSettings(
        max_train_samples=max_train_samples,
        max_eval_samples=max_eval_samples,
        max_edge_rounds=max_edge_rounds,
        piqa_probes=piqa_probes,
        pooling=pooling,
        adjectives=adjectives,
        min_bigram_count=min_bigram_count,
        min_adjectives=min_adjectives,
        max_contexts=max_contexts,
        probe_device=probe_device or device,
        word_half=word_half,
        table=table,
    )
    defaults = vars(TaskSettings(probe_device=device))
    changed = {name: value for name, value in vars(settings).items() if value != defaults[name]}
    check_flags(changed, task_rules(tasks))
    all_checkpoints = [checkpoint for checkpoints in by_model.values() for checkpoint in checkpoints]
    with folders.claimed(folder, overwrite, _PARTS_FOLDER, inputs=all_checkpoints):
        loaded_tasks = load_tasks(tasks, settings)

        def load(checkpoint: str | Path, random: bool = False) -> Encoder:
            return Encoder(
                checkpoint,
                random=random,
                tokenizer_name=tokenizer_name,
                device=device,
                cache_dir=cache_dir,
                trust_remote_code=trust_remote_code,
            )

        # Check every model now, so that a faulty one is not reported after hours of work on the others.
        for checkpoint in dict.fromkeys(all_checkpoints):
            encoder = load(checkpoint)
            if isinstance(piqa := loaded_tasks.get("piqa"), PiqaTask):
                piqa.check(encoder)

        reference = next(iter(by_model))
        if "random" in baselines:
            by_model[_RANDOM_ENCODER] = by_model[reference][:1]
        (folder / _PARTS_FOLDER).mkdir(parents=True, exist_ok=True)
        outcomes: dict[str, list[Outcome]] = {model: [] for model in by_model}
        plots = []
        for number, (model, checkpoints) in enumerate(by_model.items(), start=1):
            for index, seed in enumerate(seeds):
                if index < len(checkpoints):
                    encoder = load(checkpoints[index], random=model == _RANDOM_ENCODER)
                outcomes[model].append(run_tasks(encoder, loaded_tasks, seed, folder / _PARTS_FOLDER, model))
                if not index and isinstance(composition := loaded_tasks.get("composition"), CompositionTask):
                    plots.append(folder / _PARTS_FOLDER / f"tsne-{number}.png")
                    composition.plot(encoder, model, plots[-1])
        if "majority" in baselines:
            outcomes["majority"] = [merge_outcomes([task.majority() for task in loaded_tasks.values()])]

        results = compare(outcomes, [(model, reference) for model in outcomes if model != reference])
        results["data"] = {name: task.counts for name, task in loaded_tasks.items()}
        changed.update(
            (name, public_name(path)) for name, path in (("adjectives", adjectives), ("table", table)) if path
        )
        results["settings"] = {"seeds": seeds, "device": encoder.model.device.type, **changed}
        with folders.staged(folder) as scratch:
            write_report(results, scratch)
            for plot in plots:
                shutil.move(plot, scratch / plot.name)
            folders.finish(scratch, KIND, settings=results["settings"])
    return results


def _checkpoints_by_model(models: Paths | Mapping[str, Paths], seeds: list[int]) -> dict[str, list[str | Path]]:
    """Return each model's checkpoints by its name, after checking that it has one, or one for each seed."""
    named = models if isinstance(models, Mapping) else {str(model): model for model in as_list(models)}
    by_model = {name: as_list(checkpoints) for name, checkpoints in named.items()}
    if not by_model or not seeds or not all(0 <= seed < 2**32 for seed in seeds):
        raise VLGBertError("Give at least one model, and at least one seed from 0 to 2^32 - 1.")
    for name, checkpoints in by_model.items():
        if name in (_RANDOM_ENCODER, "majority"):
            raise VLGBertError(f"{name!r} is a baseline's name. Give the model another, as NAME=PATH.")
        if len(checkpoints) not in (1, len(seeds)):
            raise VLGBertError(
                f"{name} has {len(checkpoints)} checkpoints for {len(seeds)} seeds. Give as many --seeds."
            )
    return by_model


def merge_outcomes(outcomes: Sequence[Outcome]) -> Outcome:
    """Return several tasks' results as one outcome."""
    merged = Outcome(
        measures={name: value for outcome in outcomes for name, value in outcome["measures"].items()},
        curves={name: value for outcome in outcomes for name, value in outcome["curves"].items()},
    )
    for outcome in outcomes:
        if "attention" in outcome:
            merged["attention"] = outcome["attention"]
    return merged


def run_tasks(encoder: Encoder, tasks: Mapping[str, Task], seed: int, parts: Path, title: str) -> Outcome:
    """Run every task with one seed. Each result is saved in `parts` under a digest of its inputs, and reused."""
    outcomes = []
    for name, task in tasks.items():
        key = folders.digest([cache.rules_version("probes"), encoder.fingerprint, task.content, task.counts, seed])
        path = parts / f"{name}-{key[:16]}.json"
        log.info(f"{title}, {name}, seed {seed}" + (": done already." if path.exists() else ""))
        if not path.exists():
            outcome = task.run(encoder, seed)
            with folders.replacing(path) as scratch:
                scratch.write_text(json.dumps(outcome), encoding="utf-8")
        outcomes.append(folders.read_json(path))
    return merge_outcomes(outcomes)
