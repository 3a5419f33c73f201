"""Probe and compare encoders: `python run_probing.py --help`. The same as `vlgbert probe`."""

import sys

from vlgbert.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main(["probe", *sys.argv[1:]]))
