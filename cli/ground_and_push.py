"""Commands that build, inspect and publish."""

import argparse
from collections.abc import Sequence

from vlgbert.cli.main import print_result
from vlgbert.cli.reader_flags import add_reader_flags
from vlgbert.unused_flags import check_flags


def ground(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("--output_dir", required=True)
    add("--vision_model", help="A transformers or timm model with an ImageNet head (google/vit-base-patch16-224).")
    add("--tokenizer_name", help="The BERT tokenizer to extend (google-bert/bert-base-uncased).")
    add("--text_model", help="Reads definitions (sentence-transformers/all-MiniLM-L6-v2); none for the paper's table.")
    add("--control", choices=["random", "text"], help="Class vectors that owe nothing to vision.")
    add("--images", metavar="DIR", help="Take mean features over class folders, or files named by WordNet id.")
    add("--batch_size", type=int, help="Images at a time (32).")
    add("--max_words", type=int, help="Words with token ids (10,000).")
    add("--strength", type=float, help="Lambda of Eq. 1 (0.01).")
    add("--margin", type=float, help="Delta of Eq. 1 (1).")
    add("--trust_remote_code", action="store_true", help="Run the vision model's own code.")
    add("--overwrite", action="store_true", help="Replace a finished table.")
    add("--push_to_hub", action="store_true", help="Publish the table as a Hub dataset.")
    add("--hub_model_id", "--hub_dataset_id", help="Its id; by default the folder's name.")
    add("--hub_private_repo", action="store_true", help="Make a new repository private; refuse a public one.")
    flags = vars(parser.parse_args(arguments))
    check_flags(flags, [("push_to_hub" not in flags, "without --push_to_hub", "hub_model_id hub_private_repo")])
    from pathlib import Path

    from vlgbert.grounding.ground import ground
    from vlgbert.hub.folders import read_manifest
    from vlgbert.hub.publishing import check_access, push

    folder = Path(flags["output_dir"])
    repo_id, private = flags.pop("hub_model_id", folder.resolve().name), flags.pop("hub_private_repo", None)
    if publishes := flags.pop("push_to_hub", False):
        check_access(repo_id, private=private, repo_type="dataset")
    ground(**flags)
    if publishes:
        push(folder, repo_id, private=private)
    print_result({name: read_manifest(folder)[name] for name in ("words", "multi_word_names")})


def lookup(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("table", metavar="TABLE", help="A table's folder or Hub id.")
    add("words", metavar="WORD", nargs="*", help="Show where these words' vectors came from, and their neighbours.")
    add("--neighbours", type=int, help="How many (10).")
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
        print(
            _origin_view(lookup(table, word, flags.get("neighbours", 10)))
            if word in table
            else f"{word}: not grounded\n"
        )
    if "corpus" in flags:
        reading = {name: flags[name] for name in ("text_column", "sheet", "header", "file_format") if name in flags}
        found = coverage(table, flags["corpus"], **reading)
        print(f"{found['share']:.2%} of the corpus is grounded: {found['grounded']:,} of {found['words']:,} words.")
        print("Most often:", ", ".join(f"{word} {count:,}" for word, count in found["commonest"]))


def _origin_view(found: dict) -> str:
    classes = found["imagenet_classes"]
    more = f", and {len(classes) - 8} lighter ones" if len(classes) > 8 else ""
    lines = [
        f"{found['word']}: {found['synset']}" + (f", {found['definition']}" if found["definition"] else ""),
        f"  token id    {'none, as a multi-word name' if found['token_id'] is None else found['token_id']}",
        f"  origin      {found['relation']} of the nearest class, {found['hops']} hop(s) from it",
        f"  classes     {', '.join(classes[:8])}{more}",
        f"  neighbours  {', '.join(f'{word} {cosine:.2f}' for word, cosine in found['neighbours'])}",
        *(f"  also        {other['synset']}, {other['definition']}" for other in found["other_senses"]),
    ]
    return "\n".join(lines) + "\n"


def push(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="A finished model or table.")
    parser.add_argument("repo_id", metavar="REPO_ID", help="Such as user/name.")
    parser.add_argument("--private", action="store_true", help="Make a new repository private; refuse a public one.")
    parser.add_argument("--space", action="store_true", help="Publish a classifier's live page as a Space.")
    parser.add_argument("--revision", "--hub_revision", help="The branch to push to (main).")
    flags = vars(parser.parse_args(arguments))
    from vlgbert.hub.publishing import push

    print(push(**flags))
