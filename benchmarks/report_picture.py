"""Draw the README's picture: the explanation of one sentence by an AG News classifier. It needs Chromium."""

import argparse
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import vlgbert

TEXT = "A tiny robot with a camera will study penguins and whales in Antarctica."
PICTURE = Path(__file__).parent.parent / "docs" / "report.png"


def main(model: Path) -> None:
    (explanation,) = vlgbert.explain_texts(model, TEXT)
    explanation["similar_rows"] = []  # They would put the data set's texts into the repository.
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 1160, "height": 800})
        page.set_content(explanation.to_html())
        page.get_by_text("Dependency tree").click()
        page.screenshot(path=PICTURE, full_page=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="A classifier of AG News, such as the one that `make release` builds.")
    main(parser.parse_args().model)
