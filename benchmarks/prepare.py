"""Speed and peak memory of `vlgbert prepare` on the Wikipedia sample, and on every tenth article of it."""

import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common import DATA, once, vlgbert
from vlgbert.corpora.files import read_lines


def measure(source: Path, output: Path) -> dict[str, Any]:
    run = vlgbert("prepare", "--train_file", source, "--output_dir", output)
    return {
        **run.output,
        "seconds": run.seconds,
        "words_per_second": run.output["words"] / run.seconds,
        "peak_megabytes": run.peak_megabytes,
        "megabytes_on_disk": sum(path.stat().st_size for path in output.iterdir()) / 1e6,
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        articles = [line for part in sorted((DATA / "wikipedia").glob("*.gz")) for line in read_lines(part)]
        (folder / "tenth.jsonl").write_text("".join(articles[::10]), encoding="utf-8")
        del articles
        once("prepare-tenth", lambda: measure(folder / "tenth.jsonl", folder / "tenth"))
        once("prepare-whole", lambda: measure(DATA / "wikipedia", folder / "whole"))


if __name__ == "__main__":
    main()
