"""The report in a real browser."""

import shutil

import numpy as np
import pytest
import toys

import vlgbert
from vlgbert.hub.folders import read_json, write_json

HOSTILE = "<script>alert(1)</script></svg>{{x}}\"'<img src=x>"
TEXT = "The old dog sleeps. שלום עולם 👨‍👩‍👧 <script>x</script> </svg> {{x}} waits."
# Each arc's relation, and the words that its two ends stand over on the screen, the arrowhead's first.
DRAWN_ARCS = """arcs => arcs.map(arc => {
  const box = arc.getBoundingClientRect();
  const under = x => +[...arc.parentNode.querySelectorAll('.node')]
    .find(node => node.getBoundingClientRect().left <= x && x <= node.getBoundingClientRect().right).dataset.word;
  const ends = arc.classList.contains('rightward') ? [box.right, box.left] : [box.left, box.right];
  return [under(ends[0]), arc.classList.contains('root') ? 0 : under(ends[1]), arc.textContent.split(' ')[0]];
})"""


@pytest.fixture
def show(browser, tmp_path):
    faults = []

    def show(html, width):
        (tmp_path / "report.html").write_text(html, encoding="utf-8")
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on(
            "request",
            lambda request: (
                request.url.endswith("report.html") or request.url.startswith("data:") or faults.append(request.url)
            ),
        )
        page.goto((tmp_path / "report.html").as_uri())
        assert not faults and page.locator("script, img:not([src^='data:'])").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    return show


@pytest.fixture(scope="module")
def renamed(classifier, tmp_path_factory):
    folder = shutil.copytree(classifier, tmp_path_factory.mktemp("renamed") / "model")
    config = read_json(folder / "config.json")
    config["id2label"]["0"] = HOSTILE
    config["label2id"] = {name: int(index) for index, name in config["id2label"].items()}
    write_json(folder / "config.json", config)
    return vlgbert.Predictor(folder)


@pytest.mark.parametrize("width", [1200, 360])
def test_the_arcs_match_the_json_and_text_stays_text(show, renamed, width):
    (explanation,) = vlgbert.explain_texts(renamed, TEXT, label=0)
    page = show(explanation.to_html(), width)
    assert not page.locator("details[open]").count()
    page.get_by_text("Dependency tree").click()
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


def test_the_evaluation_s_page(show, classifier, tmp_path):
    file = toys.write_csv(tmp_path / "a.csv", [*toys.labelled_rows(9), (TEXT, HOSTILE)])
    vlgbert.evaluate(classifier, file, html=tmp_path / "page.html")
    page = show((tmp_path / "page.html").read_text(encoding="utf-8"), 360)
    assert page.eval_on_selector_all("img", "all => all.map(picture => picture.naturalWidth > 0)") == [True] * 2
    assert page.locator(".confusion th[scope=row]").all_text_contents() == list(toys.NOUNS)
    assert (page.text_content(".cards h3 bdi"), page.text_content(".cards p bdi")) == (HOSTILE, TEXT)


def test_a_large_evaluation_shows_every_class_and_every_likely_error(show, classifier, tmp_path):
    wrong = [(text, "food" if label == "tool" else "tool") for text, label in toys.unseen_rows(70)]
    evaluation = vlgbert.evaluate(classifier, wrong)
    names, confusion = [f"a_long_name_of_class_{number}" for number in range(77)], 9 * np.eye(77, dtype=int)
    confusion[3, 60] = 5
    evaluation.update(confusion=confusion.tolist(), per_class=dict.fromkeys(names, evaluation["per_class"]["tool"]))
    page = show(evaluation.to_html(), 360)
    assert len(evaluation["suspects"]) == page.get_by_text("Labelled").filter(has_text="predicted").count() > 60
    rows = page.locator(".confusion th[scope=row]").all_text_contents()
    assert sorted(rows) == sorted(names) and abs(rows.index(names[3]) - rows.index(names[60])) == 1
    assert page.locator(".confusion").bounding_box()["width"] < 1700
