"""The live page: type a text and see why it gets its label, or upload a table and download it labelled."""

import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import gradio
from fastapi import FastAPI

from vlgbert.corpora.examples import Text
from vlgbert.corpora.files import as_list, suffix
from vlgbert.explain.methods import explain_one
from vlgbert.hub.cards import public_name
from vlgbert.hub.scratch import scratch_folder
from vlgbert.inference.predictor import Predictor, as_read
from vlgbert.logs import log
from vlgbert.parsing_vlgbert import ParsedSentence
from vlgbert.reports.rendering import Explanation, render, render_part
from vlgbert.serving.examples import example_texts
from vlgbert.serving.uploads import TableView, Upload


class Caution(NamedTuple):
    """When the model abstains."""

    min_score: float | None = None
    precision: float | None = None


CAUTIONS = {
    "Always answer": Caution(),
    **{f"At least {share:.0%} of answers right": Caution(precision=share) for share in (0.8, 0.9, 0.95, 0.99)},
    **{f"Only scores of {share:.0%} or more, with no guarantee": Caution(min_score=share) for share in (0.7, 0.9)},
}
_DETECT = "Work it out"
_HEADERS = {_DETECT: None, "Holds the columns' names": True, "Is a row like the others": False}
_WITHOUT_HEADER = (".json", ".jsonl", ".parquet")
_MAX_TYPED_CHARS = 10_000
_SECONDS_KEPT = 3600
_STYLE = """
.vlgbert { max-width: none !important; padding: 0 !important; color-scheme: light }
.dark .vlgbert, body.dark { color-scheme: dark }
.vlgbert article { margin: 0 !important }
@media (max-width: 500px) { .gradio-container .app { padding: 10px !important } .html-container { padding: 0 } }
.examples { gap: 6px !important }
.examples button { flex: 0 1 auto !important; width: auto !important; font-weight: 400 !important }
"""
_ON_LABEL_CLICK = """element.addEventListener('click', event => {
  const button = event.target.closest('button[data-label]');
  if (button) trigger('click', {label: Number(button.dataset.label)});
});"""
# An answer shows only while its text and precision are those on the page.
_SHOW_IF_CURRENT = (
    "(answer, ...now) => answer?.asked.every((value, place) => value === now[place]) ? [answer.html] : ['']"
)


def explanation_of(predictor: Predictor, text: Text, label: str | None = None) -> Explanation:
    """Return what the page shows for a text. An export has no gradients, so it gives only its scores and its tree."""
    if predictor.stored.kind != "export":
        return explain_one(predictor, text, label)
    has_classes = predictor.stored.schema.task.has_classes
    (prediction,) = predictor.predict([text], top_k=len(predictor.labels) if has_classes else None)
    best = prediction["top"][0] if has_classes else prediction
    sentences = predictor.parse([text if isinstance(text, str) else text[0]])[0] if predictor.parses else []
    words, arcs = _words_and_arcs(sentences)
    probabilities = {top["label"]: top["score"] for top in prediction["top"]} if has_classes else None
    return Explanation(
        best, predicted_label=best["label"], probabilities=probabilities, method=None, words=words, arcs=arcs
    )


def _words_and_arcs(sentences: Sequence[ParsedSentence]) -> tuple[list[dict[str, object]], list[dict[str, object]]]:
    """Return the words and arcs of parsed sentences, numbered through the whole text as in an explanation."""
    words: list[dict[str, object]] = []
    arcs: list[dict[str, object]] = []
    for sentence, tree in enumerate(sentences):
        offset = len(words)
        columns = zip(tree["words"], tree["heads"], tree["relations"], tree["confidences"], strict=True)
        for number, (word, head, relation, confidence) in enumerate(columns, start=offset + 1):
            words.append({"text": word, "sentence": sentence, "number": number})
            head = offset + head if head else 0
            arcs.append({"dependent": number, "head": head, "relation": relation, "confidence": confidence})
    return words, arcs


def answer_html(predictor: Predictor, parts: Sequence[str], caution: Caution, label: str | None = None) -> str:
    """Return the page's answer to a typed text or pair. It never holds a training row."""
    if not any(map(str.strip, parts)):
        return _notice("Type a text above, or click one of the examples.")
    if sum(map(len, parts)) > _MAX_TYPED_CHARS:
        return _notice(f"This text is over {_MAX_TYPED_CHARS:,} characters. Shorten it, or upload it in a table.")
    text = as_read(tuple(parts) if len(parts) == 2 else parts[0])
    (prediction,) = predictor.predict([text], min_score=caution.min_score, precision=caution.precision)
    if prediction["label"] is None and prediction["score"] is None:
        return _notice(f"{prediction['reason']}.", "No label:")
    explanation = Explanation(explanation_of(predictor, text, label), unsure=prediction.get("reason"))
    return render([explanation], page=False, is_live=True)


def _notice(message: str, title: str = "") -> str:
    return render_part("notice.html", title=title, message=message)


def _heading(predictor: Predictor, title: str) -> str:
    """Return the model's name, what it does, and its classes."""
    schema, labels = predictor.stored.schema, predictor.labels
    subject = "a pair of texts" if schema.text_pair else "a text"
    if not schema.task.has_classes:
        purpose = f"This model predicts a number, {labels[0]}, from {subject}."
    else:
        purpose = (
            f"This model gives {subject} {'one' if schema.task.is_exclusive else 'any'} of {len(labels):,} classes."
        )
    accuracy = (predictor.stored.manifest.get("scores") or {}).get("accuracy_interval")
    classes = labels if schema.task.has_classes else ()
    return render_part("model.html", title=title, purpose=purpose, accuracy=accuracy, classes=classes)


def _text_tab(predictor: Predictor, caution: gradio.Dropdown) -> None:
    def answered(level: str, parts: Sequence[str], label: str | None = None) -> dict[str, object]:
        # With the time in it, even a repeated answer is a change, and so is shown again.
        html = answer_html(predictor, parts, CAUTIONS[level], label)
        return {"asked": [level, *parts], "html": html, "time": time.time()}

    def explain(level: str, *parts: str) -> dict[str, object]:
        return answered(level, parts)

    def explain_label(event: gradio.EventData, level: str, *parts: str) -> dict[str, object]:
        return answered(level, parts, dict(enumerate(predictor.labels)).get(event.label))

    titles = ["Text", "Second text"][: 1 + predictor.stored.schema.text_pair]
    boxes = [gradio.Textbox(label=title, max_lines=8) for title in titles]
    with gradio.Row(elem_classes="examples"):
        examples = {
            gradio.Button(" | ".join(parts), size="sm", min_width=0): parts
            for parts in map(as_list, example_texts(predictor))
        }
    ask, answer = gradio.Button("Classify", variant="primary"), gradio.JSON(visible="hidden")
    report = gradio.HTML(padding=False, apply_default_css=False, js_on_load=_ON_LABEL_CLICK)
    inputs, options = [caution, *boxes], {"trigger_mode": "always_last", "show_progress": "hidden"}

    gradio.on([ask.click, *(box.submit for box in boxes), caution.input], explain, inputs, answer, **options)
    report.click(explain_label, inputs, answer, **options)
    for button, parts in examples.items():
        filled = button.click(None, outputs=boxes, js=f"() => {json.dumps(parts)}")
        filled.then(explain, inputs, answer, **options)
    changes = [component.change for component in (answer, *inputs)]
    gradio.on(changes, None, [answer, *inputs], report, js=_SHOW_IF_CURRENT, trigger_mode="multiple")


def _table_tab(predictor: Predictor, caution: gradio.Dropdown, max_upload_bytes: int) -> None:
    def choices(path: str | None, sheet: str | None = None, first_row: str = _DETECT) -> list[object]:
        view = Upload(predictor, Path(path), sheet, _HEADERS[first_row]).inspect() if path else TableView()
        return [
            gradio.update(choices=view.sheets, value=view.sheet, visible=len(view.sheets) > 1),
            gradio.update(value=first_row, visible=bool(path) and suffix(path or "") not in _WITHOUT_HEADER),
            gradio.update(choices=view.columns, value=view.text_columns, visible=bool(view.columns)),
            render_part("upload.html", view=view),
            gradio.update(value=None, visible=False),
        ]

    def label(
        path: str | None, sheet: str | None, first_row: str, columns: list[str], level: str
    ) -> Iterator[list[object]]:
        # Gradio copies what is yielded into its own cache, which it clears.
        with scratch_folder() as folder:
            view = TableView(error="Choose a file first.")
            if path:
                view = Upload(predictor, Path(path), sheet, _HEADERS[first_row], columns or ()).label(
                    folder, *CAUTIONS[level]
                )
                log.info("Labelled an uploaded table." if view.output else "Could not label an uploaded table.")
            download = gradio.update(value=view.output and str(view.output), visible=bool(view.output))
            yield [render_part("upload.html", view=view), download]

    upload = gradio.File(label=f"CSV, xlsx, JSON Lines, Parquet or text, up to {max_upload_bytes // 10**6} MB")
    with gradio.Row():
        sheet = gradio.Dropdown(label="Sheet", visible=False, filterable=False)
        first_row = gradio.Dropdown(
            list(_HEADERS), value=_DETECT, label="The first row", visible=False, filterable=False
        )
        columns = gradio.Dropdown(label="Text column", multiselect=True, visible=False)
    start, download = gradio.Button("Label it", variant="primary"), gradio.File(label="Labelled", visible=False)
    result = gradio.HTML(padding=False, apply_default_css=False)
    outputs = [sheet, first_row, columns, result, download]

    upload.change(choices, upload, outputs, trigger_mode="always_last")
    gradio.on([sheet.input, first_row.input], choices, [upload, sheet, first_row], outputs, trigger_mode="always_last")
    gradio.on([columns.input, caution.input], lambda: gradio.update(value=None, visible=False), outputs=download)
    start.click(label, [upload, sheet, first_row, columns, caution], [result, download], trigger_mode="always_last")


def mount_page(app: FastAPI, predictor: Predictor, max_upload_bytes: int) -> FastAPI:
    """Mount the page at the root of `app`, and return the app."""
    stored = predictor.stored
    # A Space serves its own folder, whose name says nothing.
    title = stored.manifest["name"] if stored.name == "." and stored.manifest else public_name(stored.name)
    with gradio.Blocks(title=title, analytics_enabled=False, delete_cache=(_SECONDS_KEPT, _SECONDS_KEPT)) as page:
        gradio.HTML(_heading(predictor, title), padding=False, apply_default_css=False)
        caution = gradio.Dropdown(
            list(CAUTIONS),
            label="Precision",
            info="To keep to it, the model says “unsure” of some texts.",
            filterable=False,
            visible=stored.schema.task.has_classes,
        )
        with gradio.Tab("A text"):
            _text_tab(predictor, caution)
        with gradio.Tab("A table"):
            _table_tab(predictor, caution, max_upload_bytes)
    theme = gradio.themes.Default(primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["monospace"])
    options = {
        "footer_links": [],
        "ssr_mode": False,
        "enable_monitoring": False,
        "show_error": False,
        "run_history": False,
    }
    return gradio.mount_gradio_app(app, page, "/", max_file_size=max_upload_bytes, theme=theme, css=_STYLE, **options)
