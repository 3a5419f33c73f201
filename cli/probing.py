"""`vlgbert probe`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

_TASKS_HELP = (
    "Each as NAME=PATH, a folder or a file; repeat a name for several. Names: piqa, pos, constituents, dependencies, "
    "ner, srl, coreference, spr1, spr2, winograd, semeval, composition, similarity, "
    "things, cslb, coda, vicomte."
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
        help="Encoders; the others are compared with the first. Repeat a name to give a checkpoint for each seed.",
    )
    add("--tasks", nargs="+", action="extend", required=True, metavar="NAME=PATH", help=_TASKS_HELP)
    add("--output_dir", required=True)
    add("--seeds", type=int, nargs="+", help="One run of each probe for each (0 1 2).")
    add("--baselines", nargs="*", choices=["majority", "random"], help="By default both; give none for neither.")
    add("--max_train_samples", type=int, help="At most this many training sentences or items for each task.")
    add("--max_eval_samples", type=int, help="The same for validation and test.")
    add("--max_edge_rounds", type=int, help="Rounds of about an epoch for an edge probe, at most (20).")
    add("--piqa_probes", nargs="+", choices=["linear", "mlp", "last_layer"], help="By default all three.")
    add("--pooling", choices=["cls", "mean"], help="How PIQA's probes get one vector for a text (cls).")
    add("--adjectives", help="For composition, one a line; by default adjectives.txt beside the corpus.")
    add("--min_bigram_count", type=int, help="How often an adjective must precede a noun (10).")
    add("--min_adjectives", type=int, help="How many such adjectives a noun must take (11).")
    add("--max_contexts", type=int, help="Sentences kept for each bigram (20).")
    add("--word_half", choices=["tuning", "reported"], help="Score only this half of the words, in tasks on words.")
    add("--table", help="A lookup table. Words outside it are also scored apart.")
    add("--tokenizer_name", help="For models that bring no tokenizer. It applies to all.")
    add("--device", help="Such as cpu or cuda; by default a GPU if there is one.")
    add("--probe_device", help="Where the small probes train; by default --device.")
    add("--cache_dir", help="Where frozen features are kept; by default in vlgbert's cache.")
    add("--trust_remote_code", action="store_true", help="Run the code of another architecture's checkpoint.")
    add("--overwrite", action="store_true", help="Replace a finished report. Its unchanged parts are reused.")
    flags = vars(parser.parse_args(arguments))
    models: dict[str, list[str]] = {}
    for given in flags.pop("models"):
        name, _, path = (given, "", "") if Path(given).exists() else given.partition("=")
        models.setdefault(name, []).append(path or name)
    tasks: dict[str, list[str]] = {}
    for given in flags.pop("tasks"):
        name, _, path = given.partition("=")
        if not path:
            parser.error(f"give the task {name} its data, as {name}=PATH")
        tasks.setdefault(name, []).append(str(Path(path).expanduser()))
    from vlgbert.probing.comparison import markdown
    from vlgbert.probing.suite import probe

    print(markdown(probe(models, tasks, **flags)), end="")
