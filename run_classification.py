"""Train and evaluate a classifier, as `vlgbert finetune` does. See `accelerate launch run_classification.py --help`."""

import sys

from vlgbert.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main(["finetune", *sys.argv[1:]]))
