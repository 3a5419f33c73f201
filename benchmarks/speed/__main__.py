"""Speed and memory beside the stock stack, as ratios. It uses a GPU if there is one. Keep the machine idle."""

import argparse
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks import end_to_end
from benchmarks.common import AG_NEWS, EWT, ROWS_ONLY, RUNS, once, trained
from benchmarks.speed import growth, inference, training
from benchmarks.speed.rounds import Setting, interleaved, ratio
from vlgbert.hub.folders import is_finished
from vlgbert.training.flags import load_recipe

PARTS = ("finetuning", "pretraining", "predict", "parse", "int8", "accuracy", "growth")
# Training batches, texts and paragraphs in one round, and texts on which int8 is scored.
SIZES = {"laptop": (8, 512, 250, 7600), "base": (2, 64, 25, 600), "gpu": (50, 1024, 1000, 0)}
REFERENCES = {
    "finetuning": ("stock default", "stock sorted"),
    "pretraining": ("lagrangian",),
    "predict": ("stock pipeline", "plain int8"),
    "parse": ("spacy",),
}


def classifier(recipe: str) -> Path:
    if recipe == "laptop":
        end_to_end.ag_news()
        return RUNS / "ag-news-2000"
    if not is_finished(RUNS / "base"):
        trained("pretrain", RUNS / "base", "--recipe", "base", *ROWS_ONLY, *EWT)
    brief = ("--max_train_samples", 320, "--num_train_epochs", 1, "--eval_strategy", "no", "--save_strategy", "no")
    start = ("--model_name_or_path", RUNS / "base", "--no_first_fit")
    trained("finetune", RUNS / "base-ag-news-320", *start, *AG_NEWS[:2], *brief)
    return RUNS / "base-ag-news-320"


def table(part: str, results: dict[str, Any]) -> str:
    references = [name for name in REFERENCES[part] if name in results]
    lines = [[part, "a second", *(f"× {name}" for name in references), "peak MB"], ["---"] * (3 + len(references))]
    for arm, found in results.items():
        speed = f"{statistics.median(found['per_second']):,.1f}"
        peaks = " + ".join(f"{size:,}" for name, size in found.items() if name.startswith("peak"))
        lines.append([arm, speed, *(ratio(results, arm, name) for name in references), peaks])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main(recipe: str, model: Path | None, parts: list[str], repeats: int) -> None:
    on_gpu = torch.cuda.is_available()
    name = f"speed-{recipe}" + "-gpu" * on_gpu
    batches, texts, paragraphs, scored = SIZES["gpu" if on_gpu else recipe]
    backbone = load_recipe(recipe, "pretrain")["model_name_or_path"]
    setting = Setting(recipe, backbone, model or classifier(recipe), RUNS / name, batches, texts, paragraphs)
    setting.folder.mkdir(parents=True, exist_ok=True)
    forms = ["pytorch"] if on_gpu else ["pytorch", "fp32", "int8"]  # ONNX and spaCy are measured on a CPU.
    if not on_gpu:  # Made here, so that exporting does not count towards an arm's memory.
        inference.write_plain_int8(setting)
        for form in forms:
            inference.source(setting, form)
    timed: dict[str, Any] = {
        "finetuning": training.FINETUNING,
        "pretraining": training.PRETRAINING,
        "predict": inference.labelling_arms(forms),
        "parse": inference.parsing_arms(forms),
    }

    def measure(part: str) -> dict[str, Any]:
        if part in timed:
            return {"arms": interleaved(timed[part], setting, repeats)}
        if part == "growth":
            return {
                "form": forms[-1],
                "help_seconds": growth.help_seconds(),
                **growth.growth(inference.source(setting, forms[-1]), setting.folder),
            }
        return training.accuracies(setting) if part == "accuracy" else inference.int8_losses(setting, scored)

    possible = [part for part in parts if part != "int8" or not on_gpu]
    found = {part: once(f"{name}-{part}", partial(measure, part)) for part in possible}
    print("\n\n".join(table(part, results["arms"]) for part, results in found.items() if part in timed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("recipe", nargs="?", choices=["laptop", "base"], default="laptop")
    parser.add_argument("--model", type=Path, help="An AG News classifier of that size; by default one is trained.")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=3)
    main(**vars(parser.parse_args()))
