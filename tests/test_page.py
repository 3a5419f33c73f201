"""The report in a real browser."""

import os
import shutil

import pytest
import toys
from playwright.sync_api import sync_playwright

import vlgbert

HOSTILE = "<script>alert(1)</script></svg>{{x}}\"'<img src=x>"
TEXT = "The old dog sleeps. שלום עולם 👨‍👩‍👧 <script>x</script> </svg> {{x}} waits."
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
# Each arc's relation, and the words that its two ends stand over on the screen, the arrowhead's first.
DRAWN_ARCS = """arcs => arcs.map(arc => {
  const box = arc.getBoundingClientRect();
  const under = x => +[...arc.parentNode.querySelectorAll('.node')]
    .find(node => node.getBoundingClientRect().left <= x && x <= node.getBoundingClientRect().right).dataset.word;
  const ends = arc.classList.contains('rightward') ? [box.right, box.left] : [box.left, box.right];
  return [under(ends[0]), arc.classList.contains('root') ? 0 : under(ends[1]), arc.textContent.split(' ')[0]];
})"""


@pytest.fixture(scope="module")
def browser():
    found = os.environ.get("CHROMIUM") or next(
        filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None
    )
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    faults = []

    def show(html, width):
        (tmp_path / "report.html").write_text(html, encoding="utf-8")
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.endswith("report.html") or faults.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert not faults and page.locator("script, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    return show


@pytest.fixture(scope="module")
def renamed(classifier):
    predictor = vlgbert.Predictor(classifier)
    predictor.model.config.id2label[0] = HOSTILE
    return predictor


@pytest.mark.parametrize("width", [1200, 360])
def test_the_arcs_match_the_json_and_text_stays_text(show, renamed, width):
    (explanation,) = vlgbert.explain_texts(renamed, TEXT, label=0)
    page = show(explanation.to_html(), width)
    assert page.eval_on_selector_all(".arc", DRAWN_ARCS) == [
        [arc["dependent"], arc["head"], arc["relation"]] for arc in explanation["arcs"]
    ]
    assert len(explanation["arcs"]) > 25
    assert page.text_content(".text") == TEXT and page.text_content("h1 bdi") == HOSTILE


def test_the_overview_and_the_notebook_view(show, renamed, tmp_path):
    overview = vlgbert.explain_file(
        renamed, toys.write_csv(tmp_path / "a.csv", [("the dog sleeps .", HOSTILE), (TEXT, "food")])
    )
    page = show('<meta charset="utf-8"><link rel="icon" href="data:,">' + overview._repr_html_(), 360)
    assert page.text_content(".confusion th[scope=row]") == HOSTILE
