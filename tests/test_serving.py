"""`serve` in a process of its own: its route, and its page in a real browser."""

import csv
import json
import re
import signal
import subprocess
import sys
from http.client import HTTPConnection

import pytest
import toys
from playwright.sync_api import expect

import vlgbert
from vlgbert.explain.live import explanation_of


@pytest.fixture(scope="module")
def port(classifier):
    command = [sys.executable, "-m", "vlgbert.cli", "serve", classifier, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(int(found[1]) for line in server.stderr if (found := re.search(r"127\.0\.0\.1:(\d+)", line)))
        finally:
            server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.stderr.read() and server.wait() == 0


def post(port, body, **headers):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("POST", "/predict", json.dumps(body) if isinstance(body, dict) else body, headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_it_answers_as_predict_does(port, predictor):
    texts = ["the dog sleeps .", "", "the apple \ud800 falls ."]
    status, body = post(port, {"inputs": texts})
    assert status == 200 and json.loads(body) == [pytest.approx(row, abs=1e-5) for row in predictor.predict(texts)]
    assert json.loads(post(port, {"inputs": "dog", "min_score": 1})[1])[0]["label"] is None


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{\xff", 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        ({"texts": ["dog"]}, 400, "must be like"),
        ({"inputs": ["dog", 7]}, 400, "inputs[1] must be a string"),
        ({"inputs": ["dog"], "top_k": "2"}, 400, "'top_k'"),
        ({"inputs": ["dog"], "precision": 95}, 400, "between 0 and 1"),
        ({"inputs": ["dog"] * 1001}, 400, "limit of 1,000"),
        ({"inputs": ["dog " * 500_001]}, 413, "limit of 2,000,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_answered_with_its_cause(port, body, status, cause):
    found = post(port, body)
    assert found[0] == status and cause in json.loads(found[1])["error"]


def test_it_answers_only_to_its_own_name_and_says_when_its_port_is_taken(port, predictor):
    assert post(port, {"inputs": ["dog"]}, Host="elsewhere.invalid")[0] == 400
    with pytest.raises(vlgbert.VLGBertError, match=f"Cannot listen on 127.0.0.1, port {port}"):
        vlgbert.serve(predictor, port=port)


def test_the_page_on_a_phone(port, browser, tmp_path):
    address, asked = f"http://127.0.0.1:{port}/", []
    page = browser.new_page(viewport={"width": 360, "height": 740})
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address)
    text = "the dog sleeps . <img src=x> ${7*7} {{x}}"
    page.get_by_role("textbox").first.fill(text)
    page.get_by_role("button", name="Classify").click()
    expect(page.locator(".vlgbert .text")).to_have_text(text, timeout=30_000)
    assert page.text_content(".vlgbert h1 bdi") in toys.NOUNS and page.locator(".vlgbert img").count() == 0
    assert page.locator(".arc").count() > 3 and "dog" in page.text_content(".concept h3")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.get_by_role("tab", name="A table").click()
    file = toys.write_csv(tmp_path / "new.csv", [("007", "the apple falls .")], ("id", "text"))
    page.locator("input[type=file]").first.set_input_files(file)
    page.locator("a[download='new.csv']").wait_for()
    page.get_by_role("button", name="Label it").click()
    with page.expect_download() as download:
        page.locator("a[download='new-labelled.csv']").click()
    (row,) = csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines())
    assert (row["id"], row["label"]) == ("007", "food")

    page.get_by_role("textbox", name="Text column").fill("<b>absent")
    page.get_by_role("button", name="Label it").click()
    expect(page.get_by_text("new.csv has no single column '<b>absent'")).to_be_visible(timeout=30_000)
    assert all(url.startswith((address, "data:", "blob:")) for url in asked)


def test_an_export_shows_its_label_and_its_tree(exported, predictor):
    text = "the old dog sleeps."
    ours, theirs = (explanation_of(model, text) for model in (vlgbert.Predictor(exported), predictor))
    assert ours["label"] == theirs["label"] and ours["arcs"] == [pytest.approx(arc, abs=1e-3) for arc in theirs["arcs"]]
    assert "cannot give reasons" in ours.to_html() and ours.to_html().count("data-dependent") == 5
