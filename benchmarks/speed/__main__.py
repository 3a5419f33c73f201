"""Speed and memory beside the stock stack, as ratios. It uses a GPU if there is one. Keep the machine idle."""

import argparse
import statistics
from functools import partial
from typing import Any

import torch

from benchmarks.common import RUNS, hardware, once
from benchmarks.speed import growth, inference, models, serving, training
from benchmarks.speed.rounds import Setting, interleaved, ratio
from vlgbert.hub.loading import has_bfloat16
from vlgbert.training.flags import load_recipe
from vlgbert.training.runs import default_device

PARTS = ("finetuning", "pretraining", "predict", "parse", "serve", "losses", "whole-runs", "growth")
# Training batches, texts and paragraphs in one round, and texts on which each form is scored.
SIZES = {"laptop": (10, 192, 100, 7600), "base": (2, 64, 25, 600), "gpu": (50, 1024, 1000, 7600)}
REFERENCES = {
    "finetuning": ("stock sorted", "stock sorted, bfloat16"),
    "pretraining": ("whole step",),
    "predict": ("stock pipeline",),
    "parse": ("spacy with tags and lemmas",),
    "serve": ("1 client(s)",),
}
# Trees lose more to depth than labels do.
CLASSIFIER_EXPORTS, PARSER_EXPORTS = ("int8", "int8, 4 layers", "0 layers"), ("int8", "int8, 6 layers")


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
    parser, classifier = models.parser(recipe), models.news_classifier(recipe)
    setting = Setting(recipe, backbone, parser, classifier, RUNS / name, batches, texts, paragraphs)
    setting.folder.mkdir(parents=True, exist_ok=True)
    has_bf16 = has_bfloat16(default_device())
    forms = ["pytorch", *["pytorch, bfloat16"] * has_bf16]
    parser_forms = list(forms)
    if not on_gpu:  # ONNX and spaCy are measured on a CPU.
        forms += CLASSIFIER_EXPORTS
        parser_forms += PARSER_EXPORTS
    timed: dict[str, Any] = {
        "finetuning": training.finetuning_arms(has_bf16),
        "pretraining": training.PRETRAINING,
        "predict": inference.labelling_arms(forms),
        "parse": inference.parsing_arms(parser_forms),
    }

    def measure(part: str) -> dict[str, Any]:
        for form in {"predict": forms, "parse": parser_forms}.get(part, ()):  # Before the arms start, all at once.
            inference.source(setting, form, parses=part == "parse")
        if part in timed:
            return {"arms": interleaved(timed[part], setting, repeats)}
        if part == "serve":
            return serving.serving(classifier, texts, repeats)
        if part == "growth":
            model = inference.source(setting, CLASSIFIER_EXPORTS[1])
            return {"help_seconds": growth.help_seconds(), **growth.growth(model, setting.folder)}
        if part == "whole-runs":
            return training.whole_runs(setting, has_bf16)
        return inference.losses(setting, forms, parser_forms, scored)

    found = {part: once(f"{name}-{part}", partial(measure, part)) for part in parts}
    print("\n\n".join(table(part, results["arms"]) for part, results in found.items() if part in REFERENCES))
    print(f"\nOn {hardware()}." + " It lacks bfloat16, so that is unmeasured." * (not has_bf16))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("recipe", nargs="?", choices=["laptop", "base"], default="laptop")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=3)
    main(**vars(parser.parse_args()))
