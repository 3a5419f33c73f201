"""The live page: type a text and see why it gets its label, or upload a table and download it labelled."""

import html
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import gradio
from fastapi import FastAPI

from vlgbert.corpora.examples import Text
from vlgbert.errors import VLGBertError
from vlgbert.explain.methods import explain_texts
from vlgbert.hub.cards import public_name
from vlgbert.hub.scratch import scratch_folder
from vlgbert.inference.predictor import Predictor
from vlgbert.parsing_vlgbert import ParsedSentence
from vlgbert.reports.rendering import Explanation, render
from vlgbert.serving.uploads import label_upload

_MAX_TYPED_CHARS = 10_000
_SECONDS_KEPT = 3600
_STYLE = ".vlgbert { padding: 0 !important } .vlgbert article { --body-text-color: #1b2230; margin: 0 !important }"


def explanation_of(predictor: Predictor, text: Text) -> Explanation:
    """Return what the page shows for a text. An export has no gradients, so it gives only its scores and its tree."""
    if predictor.stored.kind != "export":
        return explain_texts(predictor, [text])[0]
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


@contextmanager
def _errors_shown_to_visitor() -> Iterator[None]:
    try:
        yield
    except VLGBertError as error:
        # Gradio renders the message as HTML.
        raise gradio.Error(html.escape(str(error)), duration=None, print_exception=False) from error


def mount_page(app: FastAPI, predictor: Predictor, max_upload_bytes: int) -> FastAPI:
    """Mount the page at the root of `app`, and return the app."""
    name, schema = public_name(predictor.stored.name), predictor.stored.schema

    def explain(*parts: str) -> str:
        with _errors_shown_to_visitor():
            if not any(map(str.strip, parts)) or sum(map(len, parts)) > _MAX_TYPED_CHARS:
                raise VLGBertError(f"Type a text of up to {_MAX_TYPED_CHARS:,} characters.")
            text = (parts[0], parts[1]) if schema.text_pair else parts[0]
            (prediction,) = predictor.predict([text])
            if prediction["label"] is None:
                return f'<p class="reason"><b>No label:</b> {html.escape(prediction["reason"])}.</p>'
            return render([explanation_of(predictor, text)], page=False)

    def label(upload: str | None, column: str, min_score: float) -> Iterator[str]:
        # Gradio copies what is yielded into its own cache, which it clears.
        with _errors_shown_to_visitor(), scratch_folder() as folder:
            if not upload:
                raise VLGBertError("Choose a file first.")
            output, warnings = label_upload(predictor, Path(upload), folder, column.strip() or None, min_score or None)
            for warning in warnings:
                gradio.Warning(html.escape(warning), duration=None)
            yield str(output)

    with gradio.Blocks(title="VLG-BERT", analytics_enabled=False, delete_cache=(_SECONDS_KEPT, _SECONDS_KEPT)) as page:
        gradio.HTML(f"<h1>{html.escape(name)}</h1>".replace("{", "&#123;"), padding=False)
        with gradio.Tab("A text"):
            boxes = [
                gradio.Textbox(label=title, max_lines=8) for title in ["Text", "Second text"][: 1 + schema.text_pair]
            ]
            ask = gradio.Button("Classify", variant="primary")
            report = gradio.HTML(padding=False, apply_default_css=False)
            gradio.on([ask.click, *(box.submit for box in boxes)], explain, boxes, report)
        with gradio.Tab("A table"):
            upload = gradio.File(label=f"CSV, xlsx, JSON Lines, Parquet or text, up to {max_upload_bytes // 10**6} MB")
            column = gradio.Textbox(label="Text column", placeholder="Only if it is not obvious")
            min_score_slider = gradio.Slider(
                0,
                1,
                0,
                step=0.01,
                label="Leave the label empty if the score is below",
                visible=schema.task.has_classes,
            )
            start = gradio.Button("Label it", variant="primary")
            start.click(label, [upload, column, min_score_slider], gradio.File(label="Labelled"))
    theme = gradio.themes.Default(primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["monospace"])
    options = {
        "footer_links": [],
        "ssr_mode": False,
        "enable_monitoring": False,
        "show_error": False,
        "run_history": False,
    }
    return gradio.mount_gradio_app(app, page, "/", max_file_size=max_upload_bytes, theme=theme, css=_STYLE, **options)
