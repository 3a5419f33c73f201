"""Pretrain VLG-BERT: `accelerate launch run_pretraining.py --help`. The same as `vlgbert pretrain`."""

import sys

from vlgbert.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main(["pretrain", *sys.argv[1:]]))
