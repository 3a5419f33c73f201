"""Speed and memory beside the stock stack, as ratios. It uses a GPU if there is one. Keep the machine idle."""

import argparse
import statistics
from functools import partial
from typing import Any

import torch

from benchmarks.common import RUNS, hardware, once
from benchmarks.speed import growth, inference, serving, training
from benchmarks.speed.rounds import Setting, interleaved, ratio
from vlgbert.hub.loading import has_bfloat16
from vlgbert.training.flags import load_recipe
from vlgbert.training.runs import default_device

SERVED = {"serve": "ag_news", "serve-short": "banking77"}
PARTS = ("finetuning", "pretraining", "predict", "parse", *SERVED, "whole-runs", "growth")
# Training batches, texts and paragraphs in one round, and texts on which each form is scored.
_SMALL = (10, 192, 100, 7600)
SIZES = {"laptop": _SMALL, "fast": _SMALL, "base": (2, 64, 25, 600), "gpu": (50, 1024, 1000, 7600)}
REFERENCES = {
    "finetuning": ("stock sorted", "stock sorted, bfloat16"),
    "pretraining": ("whole step",),
    "predict": ("stock pipeline",),
    "parse": ("spacy with tags and lemmas",),
    **dict.fromkeys(SERVED, ("1 client(s)",)),
}
# The layers that a distilled classifier and a distilled parser keep. Trees lose more to depth than labels do.
DEPTHS = {"laptop": (4, 6), "fast": (3, 5), "base": (4, 6)}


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
    setting = Setting(recipe, backbone, RUNS / name, batches, texts, paragraphs)
    setting.folder.mkdir(parents=True, exist_ok=True)
    has_bf16 = has_bfloat16(default_device())
    forms = ["pytorch", *["pytorch, bfloat16"] * has_bf16]
    parser_forms = list(forms)
    small_classifier, small_parser = (f"int8, {layers} layers" for layers in DEPTHS[recipe])
    if not on_gpu:  # ONNX and spaCy are measured on a CPU.
        forms += ["int8", small_classifier, "0 layers"]
        parser_forms += ["int8", small_parser]
    timed: dict[str, Any] = {
        "finetuning": training.finetuning_arms(has_bf16),
        "pretraining": training.PRETRAINING,
        "predict": inference.labelling_arms(forms),
        "parse": inference.parsing_arms(parser_forms),
    }

    def measure(part: str) -> dict[str, Any]:
        if part in SERVED:
            return serving.serving(setting.classifier, SERVED[part], texts, repeats)
        if part == "growth":
            model = inference.source(setting, small_classifier)
            return {"help_seconds": growth.help_seconds(), **growth.growth(model, setting.folder)}
        if part == "whole-runs":
            return training.whole_runs(setting, has_bf16)
        # Each model is built here, since the arms start all at once.
        inference.source(setting, "pytorch", parses=part in ("parse", "pretraining"))
        scored_forms = {"predict": forms, "parse": parser_forms}.get(part, [])
        qualities = inference.qualities(setting, scored_forms, part == "parse", scored)
        return {"arms": interleaved(timed[part], setting, repeats), "qualities": qualities}

    found = {part: once(f"{name}-{part}", partial(measure, part)) for part in parts}
    print("\n\n".join(table(part, results["arms"]) for part, results in found.items() if part in REFERENCES))
    print(f"\nOn {hardware()}." + " It lacks bfloat16, so that is unmeasured." * (not has_bf16))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("recipe", nargs="?", choices=DEPTHS, default="laptop")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=3)
    main(**vars(parser.parse_args()))
