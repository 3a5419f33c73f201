"""Probe and compare encoders, as `vlgbert probe` does. See `python run_probing.py --help`."""

import sys

from vlgbert.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main(["probe", *sys.argv[1:]]))
