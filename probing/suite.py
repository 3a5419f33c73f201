"""`vlgbert probe`: run tasks on encoders, keep each finished part, and compare."""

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
_RANDOM = "random encoder"
_PARTS = "parts"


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
    """Probe each model, compare all with the first, and write the report to `output_dir`. A killed study resumes.

    Args:
        models: Folders or Hub ids; or names, each with one checkpoint, or with one for each seed.
        tasks: Each task's name, with the folder or files of its data.

    `vlgbert probe --help` describes the other arguments.

    Returns:
        What `results.json` holds: `scores`, `differences`, `curves`, `data` and `settings`.
    """
    seeds, baselines = list(dict.fromkeys(seeds)), as_list(baselines)
    arms = _arms(models, seeds)
    if set(baselines) - set(BASELINES):
        raise VLGBertError(f"--baselines takes {' and '.join(BASELINES)}, or nothing.")
    folder = Path(output_dir)
    sizes = max_train_samples, max_eval_samples, max_edge_rounds
    bigrams = min_bigram_count, min_adjectives, max_contexts
    settings = TaskSettings(
        *sizes, piqa_probes, pooling, adjectives, *bigrams, probe_device or device, word_half, table
    )
    usual = vars(TaskSettings(probe_device=device))
    shown = {name: value for name, value in vars(settings).items() if value != usual[name]}
    check_flags(shown, task_rules(tasks))
    with folders.claimed(folder, overwrite, _PARTS, inputs=[path for own in arms.values() for path in own]):
        loaded = load_tasks(tasks, settings)

        def load(checkpoint: str | Path, random: bool = False) -> Encoder:
            return Encoder(
                checkpoint,
                random=random,
                tokenizer_name=tokenizer_name,
                device=device,
                cache_dir=cache_dir,
                trust_remote_code=trust_remote_code,
            )

        for checkpoint in dict.fromkeys(checkpoint for own in arms.values() for checkpoint in own):
            encoder = load(checkpoint)  # So that the last model's fault is not told after hours on the first.
            if isinstance(piqa := loaded.get("piqa"), PiqaTask):
                piqa.check(encoder)

        first = next(iter(arms))
        if "random" in baselines:
            arms[_RANDOM] = arms[first][:1]
        (folder / _PARTS).mkdir(parents=True, exist_ok=True)
        outcomes: dict[str, list[Outcome]] = {arm: [] for arm in arms}
        pictures = {}
        for number, (arm, checkpoints) in enumerate(arms.items(), start=1):
            for index, seed in enumerate(seeds):
                if index < len(checkpoints):
                    encoder = load(checkpoints[index], random=arm == _RANDOM)
                outcomes[arm].append(run_tasks(encoder, loaded, seed, folder / _PARTS, arm))
                if not index and isinstance(composition := loaded.get("composition"), CompositionTask):
                    pictures[f"tsne-{number}.png"] = picture = folder / _PARTS / f"tsne-{number}.png"
                    composition.plot(encoder, arm, picture)
        if "majority" in baselines:
            outcomes["majority"] = [joined([task.majority() for task in loaded.values()])]

        results = compare(outcomes, [(arm, first) for arm in outcomes if arm != first])
        results["data"] = {name: task.counts for name, task in loaded.items()}
        shown.update((name, public_name(path)) for name, path in (("adjectives", adjectives), ("table", table)) if path)
        results["settings"] = {"seeds": seeds, "device": encoder.model.device.type, **shown}
        with folders.staged(folder) as scratch:
            write_report(results, scratch)
            for name, picture in pictures.items():
                shutil.move(picture, scratch / name)
            folders.finish(scratch, KIND, settings=results["settings"])
    return results


def _arms(models: Paths | Mapping[str, Paths], seeds: list[int]) -> dict[str, list[str | Path]]:
    named = models if isinstance(models, Mapping) else {str(model): model for model in as_list(models)}
    arms = {name: as_list(checkpoints) for name, checkpoints in named.items()}
    if not arms or not seeds or not all(0 <= seed < 2**32 for seed in seeds):
        raise VLGBertError("Give at least one model, and at least one seed from 0 to 2^32 - 1.")
    for name, checkpoints in arms.items():
        if name in (_RANDOM, "majority"):
            raise VLGBertError(f"{name!r} is a baseline's name. Give the model another, as NAME=PATH.")
        if len(checkpoints) not in (1, len(seeds)):
            raise VLGBertError(
                f"{name} has {len(checkpoints)} checkpoints for {len(seeds)} seeds. Give as many --seeds."
            )
    return arms


def joined(outcomes: Sequence[Outcome]) -> Outcome:
    return Outcome(
        measures={name: value for outcome in outcomes for name, value in outcome["measures"].items()},
        curves={name: value for outcome in outcomes for name, value in outcome["curves"].items()},
    )


def run_tasks(encoder: Encoder, tasks: Mapping[str, Task], seed: int, parts: Path, title: str) -> Outcome:
    """One seed of every task. Each is kept in `parts` under a digest of its inputs, and never run twice."""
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
    return joined(outcomes)
