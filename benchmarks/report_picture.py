"""Draw the README's picture: the explanation of one sentence by an AG News classifier. It needs Chromium."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import vlgbert
from benchmarks.common import RUNS
from benchmarks.few_labels import train
from benchmarks.few_labels_data import draw
from vlgbert.hub.folders import is_finished

TEXT = "A tiny robot with a camera will study penguins and whales in Antarctica."
PICTURE = Path(__file__).parent.parent / "docs" / "report.png"


def classifier() -> Path:
    """Return the default classifier from eight AG News rows a class, training it if need be."""
    folder = RUNS / "few-labels" / "ag_news-1"
    return folder if is_finished(folder) else train(folder.name, draw("ag_news", 1)[0])[0]


def main() -> None:
    (explanation,) = vlgbert.explain_texts(classifier(), TEXT)
    explanation["similar_rows"] = []  # They would put the data set's texts into the repository.
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 1160, "height": 800})
        page.set_content(explanation.to_html())
        page.get_by_text("Dependency tree").click()
        page.screenshot(path=PICTURE, full_page=True)


if __name__ == "__main__":
    main()
