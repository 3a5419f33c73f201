"""`vlgbert match`: find the best text for each picture, or the best pictures for a query."""

import base64
import heapq
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from vlgbert.corpora import pictures
from vlgbert.corpora.files import Paths, as_list, suffix, visible_files
from vlgbert.corpora.formats.in_memory import InMemory
from vlgbert.corpora.pictures import Picture
from vlgbert.corpora.records import Record
from vlgbert.corpora.tables import ReaderOptions, check_options, file_extension
from vlgbert.errors import VLGBertError
from vlgbert.hub.folders import check_not_input
from vlgbert.inference.predictor import Predictor
from vlgbert.inference.streaming import Model, as_predictor, open_for, row_texts
from vlgbert.inference.writers import check_destination, text_output, write_rows
from vlgbert.logs import log
from vlgbert.multimodal import videos
from vlgbert.multimodal.matching import Matcher
from vlgbert.multimodal.pair_reader import Pair, PairReader
from vlgbert.multimodal.videos import Video
from vlgbert.reports.rendering import render
from vlgbert.unused_flags import check_flags

_MAX_THUMBNAILS = 300
_MAX_TEXTS = 200_000
_THUMBNAIL_SIZE = (240, 240)
# Each picture with its vector, which is None if the picture is unreadable.
Embedded = Iterable[tuple[Pair, np.ndarray | None]]
# Each row of the output, with the picture to show for it on the contact sheet.
Matches = Iterator[tuple[Record, Picture | Video | None]]


def match(
    model: Model,
    images: Paths,
    *,
    texts: str | Path | Sequence[str] | None = None,
    query: str | None = None,
    top_k: int | None = None,
    output_file: str | Path | None = None,
    html: str | Path | None = None,
    text_column: str | Sequence[str] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    file_format: str | None = None,
    image_column: str | None = None,
    vision_model: str | None = None,
    overwrite: bool = False,
    device: str | None = None,
    trust_remote_code: bool = False,
) -> None:
    """Write a row for each picture, in order: its name as `image`, the best `text`, and their cosine as `score`.

    Args:
        images: Pictures or videos: files, folders, tables that list them, or a Hub dataset.
        texts: The texts to choose from, as a file or a list. By default they are the model's grounded words.
        query: Rank the pictures for this text instead, best first.
        top_k: Also write this many of the best texts, as `top`. With `query`, write only this many pictures.
        html: Also write a contact sheet to this file.
        vision_model: The folder of the vision model that the checkpoint was trained with, if that is not on the Hub.
    """
    if query is not None and (texts is not None or not query.strip()):
        raise VLGBertError("Give --texts to name pictures, or a --query with words in it to find them; not both.")
    if top_k is not None and top_k < 1:
        raise VLGBertError("--top_k must be at least 1.")
    if hasattr(texts, "columns") or hasattr(texts, "features"):  # A DataFrame or a Dataset is read as a table.
        texts = InMemory.of(texts, "texts")
    file = texts if isinstance(texts, str | Path) else None
    rules = [
        (
            not file or file_extension(file, file_format) in (".txt", ".text"),
            "unless --texts is a table",
            "text_column",
        ),
        (
            image_column and all(map(_holds_pictures, as_list(images))),
            "unless --images has a table or a dataset",
            "image_column",
        ),
        (not output_file and not html, "without --output_file or --html", "overwrite"),
    ]
    check_flags({"text_column": text_column, "image_column": image_column, "overwrite": overwrite}, rules)
    options = ReaderOptions(sheet=sheet, header=header, file_format=file_format)
    check_options(as_list(file), options)
    predictor = as_predictor(model, device=device)
    matcher = Matcher(predictor, vision_model, trust_remote_code)
    check_destination(output_file, overwrite, file, predictor.stored, (".jsonl", ".json", ".csv", ".tsv", ".xlsx"))
    check_destination(html, overwrite, file, predictor.stored, (".html", ".htm"))
    check_not_input(output_file or "", as_list(images))
    reader = PairReader(image_column=image_column, needs_texts=False)
    next(reader.read(images), None)  # Report a wrong path before the texts are embedded.
    embedded = matcher.pictures(reader.read(images))
    if query is None:
        candidates = matcher.words() if texts is None else _candidate_texts(predictor, texts, text_column, options)
        matches = _best_texts(embedded, candidates, matcher.texts(candidates), top_k)
        columns = ["image", "text", "score", "top"] if top_k else ["image", "text", "score"]
    else:
        matches = _best_pictures(embedded, matcher.texts([query])[0], top_k)
        columns = ["image", "score"]
    cells: list[Record] = []
    total = readable = 0

    def rows() -> Iterator[Record]:
        nonlocal total, readable
        for row, media in matches:
            total += 1
            readable += row["score"] is not None
            if html and len(cells) < _MAX_THUMBNAILS:
                cells.append({**row, "thumbnail": media and _thumbnail(media)})
            yield row
        if not readable:
            raise VLGBertError("None of --images is a readable picture.")

    write_rows(rows(), output_file, columns)
    if html:
        with text_output(html) as page:
            page.write(render([], matches={"cells": cells, "total": total, "query": query}))
        log.info(f"Wrote {html}.")


def _holds_pictures(source: str | Path) -> bool:
    """Return whether `source` is a picture, a video or a folder of them, and therefore has no columns."""
    files = visible_files(source) if Path(source).is_dir() else [source]
    return any(suffix(file) in (*pictures.SUFFIXES, *videos.SUFFIXES) for file in files)


def _candidate_texts(
    predictor: Predictor, texts: str | Path | Sequence[str], column: str | Sequence[str] | None, options: ReaderOptions
) -> list[str]:
    """Return the distinct, non-empty texts of a file or a list, in their order."""
    all_texts: Iterable[object]
    if isinstance(texts, str | Path):
        table = open_for(predictor, texts, as_list(column), **options)
        all_texts = (row.text for row in row_texts(predictor, table, column))
    else:
        all_texts = texts
    distinct: dict[str, None] = {}
    for text in all_texts:
        distinct[" ".join(map(str, text)) if isinstance(text, tuple) else str(text).strip()] = None
        if len(distinct) > _MAX_TEXTS:
            raise VLGBertError(f"--texts is over the limit of {_MAX_TEXTS:,} different texts.")
    if not any(distinct):
        raise VLGBertError("--texts holds no text.")
    return list(filter(None, distinct))


def _best_texts(embedded: Embedded, texts: Sequence[str], text_vectors: np.ndarray, top_k: int | None) -> Matches:
    """Yield a row for each picture with its best text, and with `top_k` also that many of the best."""
    for pair, vector in embedded:
        if vector is None:
            yield {"image": pair.media.name, "text": None, "score": None}, None
            continue
        scores = text_vectors @ vector
        best = [{"text": texts[i], "score": float(scores[i])} for i in np.argsort(-scores, kind="stable")[: top_k or 1]]
        yield {"image": pair.media.name, **best[0], **({"top": best} if top_k else {})}, pair.media


def _best_pictures(embedded: Embedded, query: np.ndarray, top_k: int | None) -> Matches:
    """Yield the readable pictures' rows, best first. Only the pictures that the contact sheet can show are kept."""
    rows: list[Record] = []
    best: list[tuple[float, int, Picture | Video]] = []
    for pair, vector in embedded:
        if vector is not None:
            score = float(query @ vector)
            rows.append({"image": pair.media.name, "score": score})
            push = heapq.heappush if len(best) < _MAX_THUMBNAILS else heapq.heappushpop
            push(best, (score, -len(rows), pair.media))
    shown = (media for *_, media in sorted(best, reverse=True))
    for row in sorted(rows, key=lambda row: -row["score"])[:top_k]:
        yield row, next(shown, None)


def _thumbnail(media: Picture | Video) -> str:
    """Return a small JPEG of a picture, or of a video's first sampled frame, as a data URL."""
    picture = media.open() if isinstance(media, Picture) else next(media.frames())
    picture.thumbnail(_THUMBNAIL_SIZE)
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
