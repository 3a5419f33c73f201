"""The comparison of Yun, Sun and Pavlick, scaled down: VisualBERT and VideoBERT beside their text-only twins."""

import argparse
import gzip
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.feature_extraction.text import TfidfVectorizer
from transformers import AutoConfig, AutoTokenizer

import vlgbert
from benchmarks.common import DATA, RUNS, once, trained
from benchmarks.common import vlgbert as run_command
from benchmarks.probes import BIGRAMS, PATHS

FOLDER = RUNS / "twins"
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
FLICKR, YOUCOOK = DATA / "paired/flickr8k", DATA / "paired/youcook2"
TASKS = ("piqa", "srl", "coreference", "spr2", "semeval", "composition")
_SENTENCES_A_FRAME = 3
_SMALL = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 512}
_PROBING = {"max_train_samples": 1000, "max_eval_samples": 600, "max_edge_rounds": 4, "probe_device": "cpu", **BIGRAMS}


def cooking(split: str) -> Path:
    """Each frame with its step's caption. Speech has no times, so training adds the sentences most like that."""
    with gzip.open(YOUCOOK / "transcripts.jsonl.gz", "rt", encoding="utf-8") as lines:
        speech = {video["video_id"]: video["sentences"] for video in map(json.loads, lines)}
    frames = [row for row in pq.read_table(YOUCOOK / "frames.parquet").to_pylist() if row["split"] == split]
    vectors = TfidfVectorizer(stop_words="english").fit(frame["text"] for frame in frames).transform
    for frame in frames:
        said = speech.get(frame["video_id"]) if split == "training" else None
        likeness = (vectors(said) @ vectors([frame["text"]]).T).toarray()[:, 0] if said else np.zeros(0)
        nearest = sorted(np.argsort(-likeness, kind="stable")[:_SENTENCES_A_FRAME])
        frame["text"] = [frame["text"], *(said[index] for index in nearest if said and likeness[index])]
    FOLDER.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(frames), path := FOLDER / f"youcook2-{split}.parquet")
    return path


def small_bert() -> Path:
    AutoConfig.from_pretrained(MINI_LM, **_SMALL).save_pretrained(folder := FOLDER / "small-bert")
    AutoTokenizer.from_pretrained(MINI_LM).save_pretrained(folder)
    return folder


def settings(recipe: str) -> dict[str, object]:
    shared = {"per_device_train_batch_size": 32, "per_device_eval_batch_size": 32, "attention_dropout": 0}
    if recipe == "visualbert":
        data = {"pairs": FLICKR, "max_train_samples": 3000, "validation_pairs": FLICKR, "max_scene_length": 8}
        schedule = {"num_train_epochs": 2, "learning_rate": 1e-4, "head_learning_rate": 1e-3, "head_warmup_steps": 100}
        return {"model_name_or_path": MINI_LM, **data, **shared, **schedule}
    data = {"pairs": cooking("training"), "validation_pairs": cooking("validation"), "max_seq_length": 64}
    schedule = {
        "visual_words": 32,
        "num_train_epochs": 5,
        "learning_rate": 1e-3,
        "warmup_steps": 0.05,
        "eval_steps": 200,
    }
    schedule |= {"alignment_weight": 10, "dropout": 0}
    return {"model_name_or_path": small_bert(), **data, **shared, **schedule}


def compared(recipe: str) -> dict[str, Any]:
    def flags(arm: str) -> list[Any]:
        unused = ("max_scene_length", "visual_words") if arm == "text" else ()
        given = [
            word for name, value in settings(recipe).items() if name not in unused for word in (f"--{name}", value)
        ]
        return [*given, *["--text_only"] * (arm == "text")]

    arms = {"text": FOLDER / f"{recipe}-text", "seeing": FOLDER / recipe}
    runs = {arm: trained("pretrain", folder, "--recipe", recipe, *flags(arm)) for arm, folder in reversed(arms.items())}
    paths, output = {task: PATHS[task] for task in TASKS}, FOLDER / f"{recipe}-probes"
    options: dict[str, Any] = {**_PROBING, "cache_dir": FOLDER / "features"}
    probed = vlgbert.probe(arms, paths, output, baselines=["majority"], overwrite=True, **options)
    return {"pretraining": runs, **{part: probed[part] for part in ("scores", "differences", "data", "settings")}}


def dry_run(recipe: str) -> dict[str, Any]:
    """The recipe at its full size."""
    pairs = FLICKR if recipe == "visualbert" else YOUCOOK / "frames.parquet"
    return run_command(
        "pretrain", "--recipe", recipe, "--pairs", pairs, "--output_dir", FOLDER / "dry", "--dry_run"
    ).output


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipes", nargs="+", default=["visualbert", "videobert"])
    arguments = parser.parse_args()
    for recipe in arguments.recipes:
        once(f"pictures/{recipe}", partial(compared, recipe))
        once(f"pictures/{recipe}-dry-run", partial(dry_run, recipe))
