"""The live page: type a text and see why it gets its label, or upload a table and download it labelled."""

import html
from collections.abc import Iterator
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
from vlgbert.inference.streaming import predict
from vlgbert.reports.rendering import Explanation, render

_MOST_TYPED_CHARS = 10_000
_SECONDS_KEPT = 3600
_STYLE = ".vlgbert { padding: 0 !important } .vlgbert article { --body-text-color: #1b2230; margin: 0 !important }"


def explanation_of(predictor: Predictor, text: Text) -> Explanation:
    """An export has no gradients, so it shows its scores and its tree, and no reasons."""
    if predictor.stored.kind != "export":
        return explain_texts(predictor, [text])[0]
    has_classes = predictor.stored.schema.task.has_classes
    (found,) = predictor.predict([text], top_k=len(predictor.labels) if has_classes else None)
    best = found["top"][0] if has_classes else found
    sentences = predictor.parse([text if isinstance(text, str) else text[0]])[0] if predictor.parses else []
    words: list[dict[str, object]] = []
    arcs: list[dict[str, object]] = []
    for number, tree in enumerate(sentences):
        start = len(words)
        words += [
            {"text": word, "sentence": number, "number": start + place} for place, word in enumerate(tree["words"], 1)
        ]
        arcs += [
            {"dependent": start + place, "head": head and start + head, "relation": relation, "confidence": sure}
            for place, (head, relation, sure) in enumerate(
                zip(tree["heads"], tree["relations"], tree["confidences"], strict=True), 1
            )
        ]
    probabilities = {top["label"]: top["score"] for top in found["top"]} if has_classes else None
    return Explanation(
        best, predicted_label=best["label"], probabilities=probabilities, method=None, words=words, arcs=arcs
    )


@contextmanager
def _shown_to_the_visitor(upload: str = "") -> Iterator[None]:
    try:
        yield
    except VLGBertError as error:
        # Gradio takes the message as HTML.
        message = html.escape(str(error).replace(upload, Path(upload).name))
        raise gradio.Error(message, duration=None, print_exception=False) from error


def mount_page(app: FastAPI, predictor: Predictor, most_upload_bytes: int) -> FastAPI:
    name, schema = public_name(predictor.stored.name), predictor.stored.schema

    def explain(*parts: str) -> str:
        with _shown_to_the_visitor():
            if not any(map(str.strip, parts)) or sum(map(len, parts)) > _MOST_TYPED_CHARS:
                raise VLGBertError(f"Type a text of up to {_MOST_TYPED_CHARS:,} characters.")
            text = (parts[0], parts[1]) if schema.text_pair else parts[0]
            (found,) = predictor.predict([text])
            if found["label"] is None:
                return f'<p class="reason"><b>No label:</b> {html.escape(found["reason"])}.</p>'
            return render([explanation_of(predictor, text)], page=False)

    def label(upload: str | None, column: str, min_score: float) -> Iterator[str]:
        # Gradio copies what is yielded into its own cache, which it clears.
        with _shown_to_the_visitor(upload or ""), scratch_folder() as folder:
            if not upload:
                raise VLGBertError("Choose a file first.")
            source = Path(upload)
            output = Path(
                folder,
                f"{source.stem}-labelled{source.suffix if source.suffix in ('.xlsx', '.tsv', '.jsonl') else '.csv'}",
            )
            named, least = column.strip() or None, min_score or None
            predict(predictor, upload, output_file=output, keep_columns=True, text_column=named, min_score=least)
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
            upload = gradio.File(label=f"CSV, xlsx, JSON Lines, Parquet or text, up to {most_upload_bytes // 10**6} MB")
            column = gradio.Textbox(label="Text column", placeholder="Only if it is not obvious")
            least = gradio.Slider(
                0,
                1,
                0,
                step=0.01,
                label="Leave the label empty under a score of",
                visible=schema.task.has_classes,
            )
            start = gradio.Button("Label it", variant="primary")
            start.click(label, [upload, column, least], gradio.File(label="Labelled"))
    theme = gradio.themes.Default(primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["monospace"])
    options = {
        "footer_links": [],
        "ssr_mode": False,
        "enable_monitoring": False,
        "show_error": False,
        "run_history": False,
    }
    return gradio.mount_gradio_app(app, page, "/", max_file_size=most_upload_bytes, theme=theme, css=_STYLE, **options)
