"""`vlgbert demo`."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from vlgbert.cli.process import keep_freed_memory
from vlgbert.workflows.demo_stages import run_demo


def demo(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    parser.add_argument("--output_dir", default="runs/demo", help="The folder for all stages (default: runs/demo).")
    parser.add_argument("--overwrite", action="store_true", help="Redo finished stages. By default they are kept.")
    flags = vars(parser.parse_args(arguments))
    keep_freed_memory()
    results = run_demo(**flags)
    folder = Path(flags["output_dir"])
    parser_scores, scores = results["pretrained"], results["classifier"]
    low, high = scores["accuracy_interval"]
    classifier = shlex.quote(str(folder / "classifier"))
    print(
        f"\n{results['explanation']}\n\n"
        "Held-out scores\n"
        f"  Parsing:     {parser_scores['eval_uas']:.1%} UAS, {parser_scores['eval_las']:.1%} LAS against spaCy's trees"
        f" ({parser_scores['eval_words']:,} words)\n"
        f"  Classifying: {scores['accuracy']:.1%} accuracy, 95% interval {low:.1%} to {high:.1%}"
        f" ({scores['rows']} definitions, {len(scores['per_class'])} classes)\n\n"
        f"Open {folder / 'report.html'}, or try: vlgbert explain {classifier} 'a sweet yellow fruit'\n\n"
        "Next, with your own file of texts and labels:\n"
        "  vlgbert finetune --train_file YOUR_FILE.csv --output_dir runs/mine\n"
        "or with AG News:\n"
        "  vlgbert finetune --dataset_name fancyzhx/ag_news --max_train_samples 2000 --output_dir runs/ag_news"
    )
