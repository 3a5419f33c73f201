"""The `paper` recipe scaled down: whether it learns to parse, and the paper's comparison on AG News."""

import argparse
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from transformers import AutoTokenizer, BertConfig

import vlgbert
from benchmarks.common import DATA, RUNS, once
from vlgbert.cli.process import keep_freed_memory
from vlgbert.corpora.files import read_lines
from vlgbert.hub.folders import is_finished, read_json

FOLDER, SEEDS = RUNS / "paper", (42, 0, 1)
SIZES = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 256}
SCALE = {"sentences_per_input": 3, "max_seq_length": 128, "per_device_train_batch_size": 12, "learning_rate": 1e-3}
SCALE |= {"warmup_steps": 0.03, "dropout": 0, "attention_dropout": 0}
CURVE_STEPS, COMPARED_STEPS = 4000, 1000
FINETUNING = {"max_train_samples": 6000, "num_train_epochs": 2, "learning_rate": 5e-4, "max_seq_length": 64}
ARMS: dict[str, dict[str, Any]] = {
    "masked-words": {"grounding": "none", "syntax_weight": 0, "masked_word_weight": 1},
    "scabert": {"grounding": "none"},
    "vlg-bert": {},
}
HEADS = {"tokenwise": "a column for each token", "positional": "a column for each word"}


def sizes() -> Path:
    """Write a small BERT's configuration and tokenizer, and return their folder."""
    BertConfig(max_position_embeddings=128, **SIZES).save_pretrained(FOLDER / "sizes")
    AutoTokenizer.from_pretrained("google-bert/bert-base-uncased").save_pretrained(FOLDER / "sizes")
    return FOLDER / "sizes"


def prepared() -> dict[str, Any]:
    """A small BERT's sizes, a quarter of the Wikipedia sample, and ten other articles."""
    if not is_finished(FOLDER / "held-out"):
        sizes()
        vlgbert.prepare(FOLDER / "wikipedia", train_file=DATA / "wikipedia/part-0.jsonl.gz", overwrite=True)
        articles = islice(read_lines(DATA / "wikipedia/part-1.jsonl.gz"), 10)
        (FOLDER / "held-out.jsonl").write_text("".join(articles), encoding="utf-8")
        vlgbert.prepare(FOLDER / "held-out", train_file=FOLDER / "held-out.jsonl")
    files = {"model_name_or_path": "sizes", "train_file": "wikipedia", "validation_file": "held-out"}
    return {name: str(FOLDER / folder) for name, folder in files.items()}


def pretrained(name: str, **settings: Any) -> Path:
    if not is_finished(FOLDER / name):
        vlgbert.pretrain(FOLDER / name, recipe="paper", **prepared(), **SCALE, **settings)
    return FOLDER / name


def curve(head: str) -> dict[str, Any]:
    folder = pretrained(head, syntax_head=head, max_steps=CURVE_STEPS, eval_steps=500)
    heads = [
        np.array(sentence["heads"]) - np.arange(len(sentence["heads"]))
        for sentence in vlgbert.Corpus.load(FOLDER / "held-out").sentences
    ]
    neighbours = {
        side: float((np.concatenate(heads) == offset).mean()) for side, offset in (("next", 2), ("previous", 0))
    }
    logged = ("step", "loss", "multiplier_norm", "eval_uas")
    log = [{name: entry[name] for name in logged if name in entry} for entry in read_json(folder / "log_history.json")]
    return {**read_json(folder / "all_results.json"), "neighbour_uas": neighbours, "log": log}


def plot(curves: dict[str, dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(10, 3), layout="constrained")
    titles = {"loss": "Loss, Eq. 4", "eval_uas": "Held-out UAS", "multiplier_norm": "Multipliers, |λ|"}
    for axes, (name, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        for head, result in curves.items():
            points = [(entry["step"], entry[name]) for entry in result["log"] if name in entry]
            axes.plot(*zip(*points, strict=True), label=HEADS[head])
        if name == "eval_uas":
            axes.axhline(max(result["neighbour_uas"].values()), color="grey", linestyle=":", label="the neighbour")
            figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
        axes.set(title=title, xlabel="step", ylim=(0, None))
    figure.savefig(path, dpi=90)


def ag_news(arm: str, seed: int) -> dict[str, Any]:
    start = pretrained(f"{arm}-{seed}", max_steps=COMPARED_STEPS, seed=seed, **ARMS[arm])
    files = {f"{split}_file": str(DATA / f"ag_news/{split}.csv") for split in ("train", "test")}
    given: dict[str, Any] = {**files, **FINETUNING, "seed": seed, "keep_syntax": False, "overwrite": True}
    scores = vlgbert.finetune(FOLDER / "classifier", recipe="paper", model_name_or_path=str(start), **given)
    return {"pretraining": read_json(start / "all_results.json"), **{k: scores[k] for k in ("accuracy", "macro_f1")}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=["curves", "ag-news"], default=["curves", "ag-news"])
    parts = parser.parse_args().parts
    keep_freed_memory()
    if "curves" in parts:
        plot({head: once(f"paper/{head}", partial(curve, head)) for head in HEADS}, Path("docs/paper-curves.png"))
    for seed in SEEDS if "ag-news" in parts else ():
        for arm in ARMS:
            once(f"paper/{arm}-{seed}", partial(ag_news, arm, seed))
