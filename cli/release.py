"""Build the models that the project publishes, and push them if an owner is named. `make release` runs this."""

import argparse
import os
from pathlib import Path

from vlgbert.cli.printing import printing_the_log
from vlgbert.cli.process import keep_freed_memory
from vlgbert.errors import VLGBertError
from vlgbert.workflows.released_models import release

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output_dir", type=Path, default="runs/release")
    parser.add_argument("--data", type=Path, default=os.environ.get("VLGBERT_DATA", "../shared/data"))
    parser.add_argument("--recipes", nargs="+", default=["laptop", "base", "accurate"])
    parser.add_argument("--owner", help="The user or organisation on the Hub. Without it, nothing is pushed.")
    keep_freed_memory()
    try:
        with printing_the_log():
            release(**vars(parser.parse_args()))
    except VLGBertError as error:
        raise SystemExit(f"error: {error}") from None
