"""Pretrain VLG-BERT, as `vlgbert pretrain` does. See `accelerate launch run_pretraining.py --help`."""

import sys

from vlgbert.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main(["pretrain", *sys.argv[1:]]))
