"""`vlgbert ground` and `lookup`, which build and inspect a lookup table."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vlgbert.cli.printing import print_result
from vlgbert.cli.shared_flags import add_reader_flags
from vlgbert.unused_flags import check_flags


def ground(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("--output_dir", required=True, help="The folder to write the lookup table to.")
    add("--vision_model", help="A transformers or timm ImageNet classifier (default: ViT-B/16 of ImageNet-21k).")
    add("--tokenizer_name", help="The BERT tokenizer to extend (default: google-bert/bert-base-uncased).")
    add(
        "--text_model",
        help="The sentence encoder that embeds WordNet's definitions "
        "(default: sentence-transformers/all-MiniLM-L6-v2). Give none for the paper's table.",
    )
    add("--control", choices=["random", "text"], help="Build a control table, whose class vectors do not use vision.")
    add(
        "--images",
        metavar="DIR",
        help="Use the mean features of these pictures, in a folder for each class or in files named by WordNet id.",
    )
    add("--batch_size", type=int, help="The number of pictures in a batch (default: 32).")
    add("--max_words", type=int, help="The number of words that get a token id (default: 10,000).")
    add("--strength", type=float, help="Lambda in the paper's Eq. 1 (default: 0.01).")
    add("--margin", type=float, help="Delta in the paper's Eq. 1 (default: 1).")
    add("--lookup_json", action="store_true", help="Also write the paper's JSON lookup. Its own table always has it.")
    add("--trust_remote_code", action="store_true", help="Allow the vision model to run its own code.")
    add("--overwrite", action="store_true", help="Replace a finished table.")
    add("--push_to_hub", action="store_true", help="Publish the table as a Hub dataset.")
    add("--hub_model_id", "--hub_dataset_id", help="The dataset's id on the Hub (default: the folder's name).")
    add("--hub_private_repo", action="store_true", help="Create the dataset as private, and refuse a public one.")
    flags = vars(parser.parse_args(arguments))
    check_flags(flags, [("push_to_hub" not in flags, "without --push_to_hub", "hub_model_id hub_private_repo")])
    from vlgbert.grounding.ground import ground
    from vlgbert.hub.folders import read_manifest
    from vlgbert.hub.publishing import check_access, push

    folder = Path(flags["output_dir"])
    repo_id = flags.pop("hub_model_id", folder.resolve().name)
    private = flags.pop("hub_private_repo", None)
    if publishes := flags.pop("push_to_hub", False):
        check_access(repo_id, private=private, repo_type="dataset")
    ground(**flags)
    if publishes:
        push(folder, repo_id, private=private)
    print_result({name: read_manifest(folder)[name] for name in ("words", "multi_word_names")})


def lookup(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("table", metavar="TABLE", help="The lookup table's folder or Hub id.")
    add("words", metavar="WORD", nargs="*", help="Show where these words' vectors came from, and their neighbours.")
    add("--neighbours", type=int, help="How many neighbours to show (default: 10).")
    add("--corpus", nargs="+", help="Show what share of these files' words is grounded.")
    add_reader_flags(parser)
    flags = vars(parser.parse_intermixed_args(arguments))
    if not flags.get("words") and "corpus" not in flags:
        parser.error("give a WORD or --corpus")
    rules = [
        (not flags.get("words"), "without a WORD", "neighbours"),
        ("corpus" not in flags, "without --corpus", "text_column sheet header file_format"),
    ]
    check_flags(flags, rules)
    from vlgbert.grounding.inspection import coverage, lookup
    from vlgbert.grounding.table import LookupTable

    table = LookupTable.load(flags["table"])
    for word in flags.get("words", ()):
        if word in table:
            print(_describe_word(lookup(table, word, flags.get("neighbours", 10))))
        else:
            print(f"{word}: not grounded\n")
    if "corpus" in flags:
        reading = {name: flags[name] for name in ("text_column", "sheet", "header", "file_format") if name in flags}
        counts = coverage(table, flags["corpus"], **reading)
        print(f"{counts['share']:.2%} of the corpus is grounded: {counts['grounded']:,} of {counts['words']:,} words.")
        print("Most frequent:", ", ".join(f"{word} {count:,}" for word, count in counts["commonest"]))


def _describe_word(entry: Mapping[str, Any]) -> str:
    """Return a word's entry as text for people."""
    classes = entry["imagenet_classes"]
    more = f", and {len(classes) - 8} with less weight" if len(classes) > 8 else ""
    lines = [
        f"{entry['word']}: {entry['synset']}" + (f", {entry['definition']}" if entry["definition"] else ""),
        f"  token id    {'none, as a multi-word name' if entry['token_id'] is None else entry['token_id']}",
        f"  origin      {entry['relation']} of the nearest class, {entry['hops']} hop(s) from it",
        f"  classes     {', '.join(classes[:8])}{more}",
        f"  neighbours  {', '.join(f'{word} {cosine:.2f}' for word, cosine in entry['neighbours'])}",
        *(f"  also        {other['synset']}, {other['definition']}" for other in entry["other_senses"]),
    ]
    return "\n".join(lines) + "\n"
