"""What syntax training costs the encoder elsewhere: AG News validation accuracy after one epoch of 1,000 rows."""

from functools import partial
from typing import Any

from benchmarks import ablations
from benchmarks.common import RUNS, ag_news_validation, once, trained
from vlgbert.training.flags import load_recipe


def measure(arm: str) -> dict[str, Any]:
    start = load_recipe("fast", "pretrain")["model_name_or_path"]
    if arm != "backbone":
        ablations.measure(arm)
        start = RUNS / arm
    train, validation = ag_news_validation()
    data = ("--train_file", train, "--validation_file", validation)
    budget: tuple = ("--recipe", "fast", "--num_train_epochs", 1, "--no_keep_syntax", "--no_first_fit")
    budget += ("--eval_strategy", "no", "--save_strategy", "no")
    result = trained("finetune", RUNS / f"{arm}-ag-news", *budget, *data, "--model_name_or_path", start)
    scores = result.pop("validation")
    return {**result, **{name: scores[name] for name in ("accuracy", "accuracy_interval", "loss", "rows")}}


if __name__ == "__main__":
    for name in ("syntax-only", "distillation", "masked-words", "backbone"):
        once(f"retention-{name}", partial(measure, name))
