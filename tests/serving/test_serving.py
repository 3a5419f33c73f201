"""`serve` in a process of its own: its route, and its page in a real browser."""

import ast
import base64
import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import openpyxl
import pytest
import toys
from playwright.sync_api import expect

import vlgbert
from vlgbert.serving.page import explanation_of
from vlgbert.serving.uploads import for_visitors

PUBLIC, TOKEN = "models.localhost", "a-secret"
UPLOAD_NAME = "new.csv"


@contextmanager
def serving(model, *flags, stop=signal.SIGINT, **environment):
    command = [sys.executable, "-m", "vlgbert.cli", "serve", model, "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env={**os.environ, **environment}) as server:
        try:
            yield next(int(match[1]) for line in server.stderr if (match := re.search(r"127\.0\.0\.1:(\d+)", line)))
        finally:
            server.send_signal(stop)
        logged = server.stderr.read()
        assert "Traceback" not in logged and UPLOAD_NAME not in logged
        assert server.wait() == (0 if stop == signal.SIGINT else -stop)


@pytest.fixture(scope="module")
def port(classifier):
    with serving(classifier) as port:
        yield port


@pytest.fixture(scope="module")
def guarded_port(classifier):
    with serving(classifier, "--public_host", PUBLIC, VLGBERT_TOKEN=TOKEN) as port:
        yield port


def post(port, body, path="/predict", **headers):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("POST", path, json.dumps(body) if isinstance(body, dict) else body, headers)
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
    response = post(port, body)
    assert response[0] == status and cause in json.loads(response[1])["error"]


def test_it_answers_only_to_its_own_name_and_says_when_its_port_is_taken(port, predictor):
    status, body = post(port, {"inputs": ["dog"]}, Host="elsewhere.invalid")
    assert status == 400 and "--public_host" in json.loads(body)["error"]
    with pytest.raises(vlgbert.VLGBertError, match=f"Cannot listen on 127.0.0.1, port {port}"):
        vlgbert.serve(predictor, port=port)


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("path", "limit"), [("/predict", "2,000,000"), ("/gradio_api/upload", "22,000,000")])
def test_a_body_over_the_limit_gets_413(port, path, limit, chunked, connection):
    parts = [b"x" * 1_000_000] * 23
    status, body = post(port, iter(parts) if chunked else b"".join(parts), path, Connection=connection)
    assert (status, json.loads(body)) == (413, {"error": f"The body is over the limit of {limit} bytes."})


def test_a_chunked_body_is_answered(port):
    status, body = post(port, iter([b'{"inputs": ', b'"the dog sleeps ."}']))
    assert (status, json.loads(body)[0]["label"]) == (200, "animal")


def basic(password):
    return "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": f"Bearer {TOKEN}"}, 200),
        ({"Authorization": basic(TOKEN), "Host": f"{PUBLIC.upper()}:8443", "Origin": f"https://{PUBLIC}:8443"}, 200),
        ({}, 401),
        ({"Authorization": f"Bearer {TOKEN}é"}, 401),
        ({"Authorization": basic("wrong")}, 401),
        ({"Authorization": "Basic é"}, 401),
        ({"Authorization": f"Bearer {TOKEN}", "Host": "elsewhere.invalid"}, 400),
        ({"Authorization": f"Bearer {TOKEN}", "Host": "["}, 400),
        ({"Authorization": basic(TOKEN), "Origin": "https://elsewhere.invalid"}, 403),
    ],
)
def test_a_public_server_wants_its_name_and_its_token(guarded_port, headers, status):
    answered, body = post(guarded_port, {"inputs": "the dog sleeps ."}, **{"Host": PUBLIC, **headers})
    assert answered == status and (json.loads(body)[0]["label"] == "animal" if status == 200 else "error" in body)


def test_the_token_guards_the_page(guarded_port, browser):
    for path in ("/", "/config", "/gradio_api/upload", "/gradio_api/queue/join"):
        assert post(guarded_port, {}, path)[0] == 401
    page = browser.new_page(http_credentials={"username": "anyone", "password": TOKEN})
    page.goto(f"http://127.0.0.1:{guarded_port}/")
    page.get_by_role("textbox").first.fill("the dog sleeps .")
    page.get_by_role("button", name="Classify").click()
    expect(page.locator(".explanation h1 bdi")).to_have_text("animal", timeout=30_000)


@pytest.mark.parametrize(
    ("options", "message"), [({"token": ""}, "is empty"), ({"public_host": "https://a.example/"}, "name alone")]
)
def test_a_bad_token_or_host_is_refused(options, message):
    with pytest.raises(vlgbert.VLGBertError, match=message):
        vlgbert.serve("unread", **options)


def upload(port, content):
    part = f'--b\r\nContent-Disposition: form-data; name="files"; filename="a.txt"\r\n\r\n{content}\r\n--b--\r\n'
    body = post(port, part, "/gradio_api/upload", **{"Content-Type": "multipart/form-data; boundary=b"})[1]
    return Path(json.loads(body)[0])


def test_uploads_outlive_no_server_and_a_live_one_keeps_its_own(exported, tmp_path):
    with serving(exported, stop=signal.SIGTERM, TMPDIR=str(tmp_path)) as living:
        kept = upload(living, "kept")
        with serving(exported, stop=signal.SIGKILL, TMPDIR=str(tmp_path)) as killed:
            left = upload(killed, "left")
        assert left.read_text() == "left" and tmp_path in left.parents
        toys.run("-m", "vlgbert.cli", "push", "--help", TMPDIR=str(tmp_path))
        assert (kept.read_text(), left.exists()) == ("kept", False)
    assert not list(tmp_path.glob(".partial-*"))


@pytest.mark.parametrize("model", ["classifier", "exported"])
def test_a_running_server_needs_its_folder_no_more(model, request, browser, tmp_path):
    folder = shutil.copytree(request.getfixturevalue(model), tmp_path / "model")
    with serving(folder) as port:
        shutil.rmtree(folder)
        assert json.loads(post(port, {"inputs": "the dog sleeps ."})[1])[0]["label"] == "animal"
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{port}/")
        page.get_by_role("textbox").first.fill("the dog sleeps .")
        page.get_by_role("button", name="Classify").click()
        expect(page.locator(".explanation h1 bdi")).to_have_text("animal", timeout=30_000)
        assert page.locator(".arc").count() == 4
        page.close()


def test_a_text_with_nothing_to_read_gets_a_reason_in_place_of_a_label(port, browser):
    unread, read = json.loads(post(port, {"inputs": ["☃ ☃", "the dog sleeps ."]})[1])
    assert (unread["label"], unread["score"], read["label"]) == (None, None, "animal")
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{port}/")
    for text, place, shown in (
        ("the dog sleeps .", ".explanation h1 bdi", "animal"),
        ("☃ ☃", ".reason", unread["reason"]),
    ):
        page.get_by_role("textbox").first.fill(text)
        page.get_by_role("button", name="Classify").click()
        expect(page.locator(place)).to_contain_text(shown, timeout=30_000)
    assert not page.locator(".explanation h1").count()
    page.close()


def test_the_page_on_a_phone(port, browser, tmp_path):
    address, asked = f"http://127.0.0.1:{port}/", []
    page = browser.new_page(viewport={"width": 360, "height": 740})
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address)
    text = "the dog sleeps . <img src=x> ${7*7} {{x}}"
    page.get_by_role("textbox").first.fill(text)
    page.get_by_role("button", name="Classify").click()
    expect(page.locator(".vlgbert .text")).to_have_text(text, timeout=30_000)
    assert page.text_content(".explanation h1 bdi") in toys.NOUNS and page.locator(".vlgbert img").count() == 0
    assert page.locator(".arc").count() > 3 and "dog" in page.text_content(".concept h3")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    assert not page.locator(".similar").count()

    page.get_by_role("tab", name="A table").click()
    file = toys.write_csv(tmp_path / UPLOAD_NAME, [("007", "the apple falls ."), ("", "")], ("id", "text"))
    page.locator("input[type=file]").first.set_input_files(file)
    expect(page.locator(".preview")).to_contain_text("007", timeout=30_000)
    page.get_by_role("button", name="Label it").click()
    with page.expect_download() as download:
        page.locator("a[download='new-labelled.csv']").click()
    (row,) = csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines())
    assert (row["id"], row["label"]) == ("007", "food") and page.text_content(".counts").split() == ["food1"]
    expect(page.get_by_text(re.compile(r"^\s*new\.csv: 1 row\(s\) are empty"))).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert all(url.startswith((address, "data:", "blob:")) for url in asked)


def choose(page, dropdown, option):
    page.get_by_label(dropdown).click()
    page.get_by_role("option", name=option).click()


def test_the_answer_is_always_that_of_the_text_in_the_box(port, browser):
    page = browser.new_page(color_scheme="dark")
    page.goto(f"http://127.0.0.1:{port}/")
    box, ask, label = (
        page.get_by_role("textbox").first,
        page.get_by_role("button", name="Classify"),
        ".explanation h1 bdi",
    )
    assert page.locator(".chips bdi").first.text_content() == "animal" and page.title() == "classifier"
    ask.click()
    expect(page.locator(".reason")).to_contain_text("Type a text", timeout=30_000)
    page.locator(".examples button").first.click()
    expect(page.locator(".explanation .text")).to_have_text(page.locator(".examples button").first.text_content())

    for text in ("the dog sleeps . " * 200, "the apple falls ."):  # The second click comes during the first's run.
        box.fill(text)
        expect(page.locator(".explanation")).to_have_count(0)
        ask.click()
    expect(page.locator(label)).to_have_text("food", timeout=30_000)
    assert page.eval_on_selector(".explanation", "card => getComputedStyle(card).backgroundColor") == "rgb(26, 32, 43)"
    page.locator(".probabilities button", has_text="tool").click()
    expect(page.locator(label)).to_have_text("tool")
    choose(page, "Precision", "At least 99%")
    expect(page.locator("p.unsure")).to_contain_text("Unsure")
    box.fill("x" * 10_001)
    ask.click()
    expect(page.locator(".reason")).to_contain_text("over 10,000 characters")
    assert not page.locator(".explanation").count()
    page.close()


def test_a_workbook_s_sheet_and_column_are_chosen_on_the_page(port, browser, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    for row in [("asked", "replied"), *[("the old dog sleeps .", "the red apple falls .")] * 3]:
        (workbook.worksheets[1:] or [workbook.create_sheet("Tickets")])[0].append(row)
    workbook.save(tmp_path / "BOOK.XLSX")
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{port}/")
    page.get_by_role("tab", name="A table").click()
    page.locator("input[type=file]").first.set_input_files(tmp_path / "BOOK.XLSX")
    choose(page, "Sheet", "Tickets")
    expect(page.get_by_role("alert")).to_contain_text("holds the text? Check the choices above.")
    choose(page, "Text column", "replied")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Label it").click()
    with page.expect_download() as download:
        page.locator("a[download='BOOK-labelled.xlsx']").click()
    assert not page.get_by_role("alert").count()
    with download.value.path().open("rb") as file:
        assert openpyxl.load_workbook(file).active["C2"].value == "food"
    page.close()


def test_no_reader_s_message_names_a_flag_to_a_visitor():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in (toys.ROOT / "corpora").rglob("*.py"))
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call) and node.args)
    messages = [
        "".join(part.value if isinstance(part, ast.Constant) else "x" for part in getattr(text, "values", [text]))
        for text in (call.args[0] for call in calls if ast.unparse(call.func) in ("VLGBertError", "log.warning"))
    ]
    assert sum("--" in message for message in messages) > 20
    assert not [shown for shown in map(for_visitors, messages) if re.search("--[a-z]|`vlgbert", shown)]
    assert (
        for_visitors("a.csv has several sheets, ['--x']. Name one with --sheet.")
        == "a.csv has several sheets, ['--x']."
    )


def test_an_export_shows_its_label_and_its_tree(exported, predictor):
    text = "the old dog sleeps."
    ours, theirs = (explanation_of(model, text) for model in (vlgbert.Predictor(exported), predictor))
    assert ours["label"] == theirs["label"] and ours["arcs"] == [pytest.approx(arc, abs=1e-3) for arc in theirs["arcs"]]
    assert "cannot give reasons" in ours.to_html() and ours.to_html().count("data-dependent") == 5
