"""Speed and memory beside the stock stack, as ratios. It uses a GPU if there is one. Keep the machine idle."""

import argparse
import statistics
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import AG_NEWS, EWT, RUNS, hardware, once, trained
from benchmarks.speed import growth, inference, training
from benchmarks.speed.rounds import Setting, interleaved, ratio
from vlgbert.hub.loading import has_bfloat16
from vlgbert.training.flags import load_recipe
from vlgbert.training.runs import default_device

PARTS = ("finetuning", "pretraining", "predict", "parse", "losses", "whole-runs", "growth")
# Training batches, texts and paragraphs in one round, and texts on which each form is scored.
SIZES = {"fast": (12, 512, 250, 7600), "base": (2, 64, 25, 600), "gpu": (50, 1024, 1000, 7600)}
REFERENCES = {
    "finetuning": ("stock default", "stock sorted"),
    "pretraining": ("lagrangian",),
    "predict": ("stock pipeline", "plain int8"),
    "parse": ("spacy",),
}


def models(recipe: str) -> tuple[Path, Path]:
    """The recipe's parser, and a classifier from it with the defaults."""
    parser, classifier = RUNS / recipe, RUNS / f"{recipe}-ag-news-4000"
    trained("pretrain", parser, "--recipe", recipe, *EWT)
    start = ("--recipe", recipe, "--model_name_or_path", parser)
    trained("finetune", classifier, *start, *AG_NEWS[:2], "--max_train_samples", 4000)
    return parser, classifier


def table(part: str, results: dict[str, Any]) -> str:
    references = [name for name in REFERENCES[part] if name in results]
    lines = [[part, "a second", *(f"× {name}" for name in references), "peak MB"], ["---"] * (3 + len(references))]
    for arm, found in results.items():
        speed = f"{statistics.median(found['per_second']):,.1f}"
        peaks = " + ".join(f"{size:,}" for name, size in found.items() if name.startswith("peak"))
        lines.append([arm, speed, *(ratio(results, arm, name) for name in references), peaks])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main(recipe: str, parts: list[str], repeats: int) -> None:
    on_gpu = torch.cuda.is_available()
    name = f"speed-{recipe}" + "-gpu" * on_gpu
    batches, texts, paragraphs, scored = SIZES["gpu" if on_gpu else recipe]
    backbone = load_recipe(recipe, "pretrain")["model_name_or_path"]
    setting = Setting(recipe, backbone, *models(recipe), RUNS / name, batches, texts, paragraphs)
    setting.folder.mkdir(parents=True, exist_ok=True)
    has_bf16 = has_bfloat16(default_device())
    forms = ["pytorch", *["pytorch, bfloat16"] * has_bf16]
    parser_forms = list(forms)
    if not on_gpu:  # ONNX and spaCy are measured on a CPU.
        depths = (5, 4, 3) if recipe == "fast" else (10, 8, 6)
        *deeper, half = (f"int8, {layers} layers" for layers in depths)
        forms += ["fp32", "int8", half]
        parser_forms += ["fp32", "int8", *deeper]  # Trees lose more to depth than labels do.
        # Made here, so that exporting does not count towards an arm's memory.
        inference.write_plain_int8(setting)
        for form, parses in (*product(forms, [False]), *product(parser_forms, [True])):
            inference.source(setting, form, parses)
    timed: dict[str, Any] = {
        "finetuning": training.finetuning_arms(has_bf16),
        "pretraining": training.PRETRAINING,
        "predict": inference.labelling_arms(forms),
        "parse": inference.parsing_arms(parser_forms),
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
        if part == "whole-runs":
            return training.whole_runs(setting)
        return inference.losses(setting, forms, parser_forms, scored)

    found = {part: once(f"{name}-{part}", partial(measure, part)) for part in parts}
    print("\n\n".join(table(part, results["arms"]) for part, results in found.items() if part in timed))
    print(f"\nOn {hardware()}." + " It lacks bfloat16, so that is unmeasured." * (not has_bf16))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("recipe", nargs="?", choices=["fast", "base"], default="fast")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=3)
    main(**vars(parser.parse_args()))
