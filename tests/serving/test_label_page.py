"""`label` in a process of its own, and its page in a real browser."""

import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection

import pytest
import toys
from playwright.sync_api import expect

import vlgbert
from vlgbert.labelling.label_store import LabelStore

HOSTILE = "<img src=x onerror=alert(1)> {{x}}"
ROWS = [*toys.unseen_rows(60), (f"the dog {HOSTILE}", "animal")]
LABEL_OF = dict(ROWS)


@contextmanager
def labelling(model, folder, *flags):
    file = toys.write_csv(folder / "inbox.csv", [(text,) for text, _ in ROWS], ("text",))
    command = ["-m", "vlgbert.cli", "label", file, "--output_dir", folder / "work", "--port", "0", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        [sys.executable, *command, "--model_name_or_path", model], env=environment, **pipes
    ) as server:
        try:
            yield server, next(int(match[1]) for line in server.stderr if (match := re.search(r"\.1:(\d+)", line)))
        finally:
            server.kill()


def ask(port, path, body=None, **headers):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    headers = {"Content-Type": "application/json", **headers}
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def test_from_no_classes_to_a_classifier_on_a_phone(classifier, browser, tmp_path):
    with labelling(classifier, tmp_path) as (server, port):
        page, faults = browser.new_page(viewport={"width": 360, "height": 740}), []
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: dialog.accept("pets/wild_ones"))
        page.goto(f"http://127.0.0.1:{port}/")
        page.get_by_role("button", name="Finish").click()
        expect(page.get_by_role("alert")).to_contain_text("Label some texts first")
        for count, name in enumerate(toys.NOUNS, start=1):
            page.keyboard.press("n")
            page.keyboard.type(f"{name}\n")
            expect(page.locator("#choices button")).to_have_count(count)
        expect(page.get_by_role("alert")).to_be_hidden()

        for count in range(1, 13):
            names = page.eval_on_selector_all("#choices button", "all => all.map(button => button.value)")
            page.keyboard.press(str(1 + names.index(LABEL_OF[page.text_content("#text")])))
            expect(page.locator("#counts")).to_contain_text(f"{count} labelled")
        expect(page.locator("#text mark").first).to_be_visible()
        expect(page.locator("#accuracy")).to_contain_text("texts drawn at random")
        expect(page.locator("#coverage")).to_contain_text("cannot promise")

        shown = page.text_content("#text")
        for key, counts in (("s", "12 labelled and 1"), ("u", "12 labelled and 0"), ("0", "13 labelled and 0")):
            page.keyboard.press(key)
            expect(page.locator("#counts")).to_contain_text(counts)
        page.reload()
        expect(page.locator("#classes")).to_contain_text("other1")
        page.keyboard.press("u")
        expect(page.locator("#text")).to_have_text(shown)

        page.get_by_role("button", name="Rename animal").click()
        expect(page.locator("#choices")).to_contain_text("pets/wild_ones")
        page.get_by_role("searchbox").fill("ONERROR dog")
        expect(page.locator("#found button")).to_have_count(1)
        page.locator("#found button").click()
        expect(page.locator("#text")).to_contain_text(HOSTILE)
        assert not page.locator("img").count() and page.evaluate("document.documentElement.scrollWidth") <= 360

        page.get_by_role("button", name="Finish").click()
        expect(page.locator("#finishing")).to_contain_text("You labelled 12 of the 61 rows", timeout=120_000)
        summary = json.loads(server.communicate(timeout=60)[0])
    assert server.returncode == 0 and not faults
    assert "pets/wild_ones" in vlgbert.Predictor(summary["classifier"]).labels


def test_tabs_at_once_and_then_a_kill_lose_no_label(classifier, tmp_path):
    with labelling(classifier, tmp_path, "--classes", *toys.NOUNS) as (server, port):
        found = ask(port, "/search?query=the")[1]
        bodies = [{"text_id": row["id"], "label": LABEL_OF[row["text"]]} for row in found]
        with ThreadPoolExecutor(4) as tabs:
            assert {status for status, _ in tabs.map(lambda body: ask(port, "/answer", body), bodies)} == {200}

        # Another site can send only plain text, and can reach the port only under its own name.
        forged = {**bodies[0], "label": "forged"}
        assert ask(port, "/answer", forged, **{"Content-Type": "text/plain"})[0] == 422
        assert ask(port, "/answer", forged, Host="elsewhere.invalid")[0] == 400
        with pytest.raises(vlgbert.VLGBertError, match="Another run is writing"):
            vlgbert.label(tmp_path / "inbox.csv", tmp_path / "work", port=0, model_name_or_path=classifier)
        server.send_signal(signal.SIGKILL)
    assert LabelStore(tmp_path / "work").answers() == {row["text"]: LABEL_OF[row["text"]] for row in found}


def test_the_input_cannot_be_an_output(tmp_path):
    file = toys.write_csv(tmp_path / "labelled.csv", ROWS)
    with pytest.raises(vlgbert.VLGBertError, match="would replace its own source"):
        vlgbert.label(file, tmp_path)
