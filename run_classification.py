"""Train and evaluate a classifier: `accelerate launch run_classification.py --help`. The same as `vlgbert finetune`."""

import sys

from vlgbert.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main(["finetune", *sys.argv[1:]]))
