"""`vlgbert probe`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from vlgbert.cli.shared_flags import add_device_flag, add_remote_code_flag

_TASKS_HELP = (
    "Each task with the folder or file of its data. Repeat a name to give it several. The names are piqa, pos, "
    "constituents, dependencies, ner, srl, coreference, spr1, spr2, winograd, semeval, composition, similarity, "
    "things, cslb, coda, vicomte and attention."
)


def probe(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add(
        "--model_name_or_path",
        dest="models",
        nargs="+",
        action="extend",
        required=True,
        metavar="[NAME=]MODEL",
        help="The encoders. Each is compared with the first. Repeat a name to give a checkpoint for each seed.",
    )
    add("--tasks", nargs="+", action="extend", required=True, metavar="NAME=PATH", help=_TASKS_HELP)
    add("--output_dir", required=True, help="The folder to write the report to.")
    add("--seeds", type=int, nargs="+", help="Each probe is trained once with each seed (default: 0 1 2).")
    add(
        "--baselines",
        nargs="*",
        choices=["majority", "random"],
        help="The baselines to report (default: both). Give the flag without a value to report neither.",
    )
    add("--max_train_samples", type=int, help="Use at most this many training sentences or items for each task.")
    add("--max_eval_samples", type=int, help="Use at most this many validation and test items for each task.")
    add("--max_edge_rounds", type=int, help="The most rounds, of about an epoch each, for an edge probe (default: 20).")
    add("--piqa_probes", nargs="+", choices=["linear", "mlp", "last_layer"], help="The probes for PIQA (default: all).")
    add("--pooling", choices=["cls", "mean"], help="How PIQA's probes pool a text's hidden states (default: cls).")
    add("--adjectives", help="For composition, a file of one adjective a line (default: adjectives.txt by the corpus).")
    add("--min_bigram_count", type=int, help="How often an adjective must precede a noun to count (default: 10).")
    add("--min_adjectives", type=int, help="How many such adjectives a noun must have (default: 11).")
    add("--max_contexts", type=int, help="How many sentences to keep for each bigram (default: 20).")
    add("--word_half", choices=["tuning", "reported"], help="In tasks on words, score only this half of the words.")
    add("--table", help="A lookup table. The words outside it are then also scored separately.")
    add("--tokenizer_name", help="The tokenizer for all the encoders, for use with those that have none.")
    add_device_flag(parser)
    add("--probe_device", help="The device on which the probes train (default: --device).")
    add("--cache_dir", help="The folder for the encoders' frozen features (default: vlgbert's cache).")
    add_remote_code_flag(parser)
    add("--overwrite", action="store_true", help="Replace a finished report. Its unchanged parts are reused.")
    flags = vars(parser.parse_args(arguments))
    models: dict[str, list[str]] = {}
    for argument in flags.pop("models"):
        name, _, path = (argument, "", "") if Path(argument).exists() else argument.partition("=")
        models.setdefault(name, []).append(path or name)
    tasks: dict[str, list[str]] = {}
    for argument in flags.pop("tasks"):
        name, _, path = argument.partition("=")
        if not path:
            parser.error(f"give the task {name} its data, as {name}=PATH")
        tasks.setdefault(name, []).append(str(Path(path).expanduser()))
    from vlgbert.probing.comparison import markdown
    from vlgbert.probing.suite import probe

    print(markdown(probe(models, tasks, **flags)), end="")
