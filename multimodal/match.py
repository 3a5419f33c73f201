"""`vlgbert match`: name pictures, or find them from a sentence, with a contact sheet if asked."""

import base64
import heapq
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from vlgbert.corpora import pictures
from vlgbert.corpora.files import Paths, as_list, suffix, visible_files
from vlgbert.corpora.pictures import Picture
from vlgbert.corpora.tables import ReaderOptions, Record, check_options, file_kind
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

MOST_SHOWN = 300
MOST_TEXTS = 200_000
_THUMBNAIL = (240, 240)
Found = Iterable[tuple[Pair, np.ndarray | None]]
Matched = Iterator[tuple[Record, Picture | Video | None]]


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
    """Write a row for each picture, in order: `image`, its best `text`, and their cosine as `score`.

    Args:
        images: Pictures or videos: files, folders, tables of them, or a Hub dataset.
        texts: A file of texts, or a list of them. By default the table's words.
        query: Rank the pictures for this text instead, best first.
        top_k: Also give this many of the best texts, as `top`. With `query`, give only this many pictures.
        html: Also write a contact sheet here.
        vision_model: Where the checkpoint's vision model is, if it is a folder.
    """
    if query is not None and (texts is not None or not query.strip()):
        raise VLGBertError("Give --texts to name pictures, or a --query with words in it to find them; not both.")
    if top_k is not None and top_k < 1:
        raise VLGBertError("--top_k must be at least 1.")
    file = texts if isinstance(texts, str | Path) else None
    rules = [
        (not file or file_kind(file, file_format) in (".txt", ".text"), "unless --texts is a table", "text_column"),
        (
            image_column and all(map(_holds_pictures, as_list(images))),
            "unless --images has a table or a dataset",
            "image_column",
        ),
        (not output_file and not html, "without --output_file or --html", "overwrite"),
    ]
    check_flags({"text_column": text_column, "image_column": image_column, "overwrite": overwrite}, rules)
    check_options(as_list(file), options := ReaderOptions(sheet=sheet, header=header, file_format=file_format))
    predictor = as_predictor(model, device=device)
    matcher = Matcher(predictor, vision_model, trust_remote_code)
    check_destination(output_file, overwrite, file, predictor.stored, (".jsonl", ".json", ".csv", ".tsv", ".xlsx"))
    check_destination(html, overwrite, file, predictor.stored, (".html", ".htm"))
    check_not_input(output_file or "", as_list(images))
    reader = PairReader(image_column=image_column, needs_texts=False)
    next(reader.read(images), None)  # A wrong name is told before the texts are read.
    found = matcher.pictures(reader.read(images))
    if query is None:
        candidates = matcher.words() if texts is None else _candidates(predictor, texts, text_column, options)
        matched, columns = _named(found, candidates, matcher.texts(candidates), top_k), ["image", "text", "score"]
        columns += ["top"] * bool(top_k)
    else:
        matched, columns = _ranked(found, matcher.texts([query])[0], top_k), ["image", "score"]
    cells: list[Record] = []
    total = readable = 0

    def rows() -> Iterator[Record]:
        nonlocal total, readable
        for row, seen in matched:
            total, readable = total + 1, readable + (row["score"] is not None)
            if html and len(cells) < MOST_SHOWN:
                cells.append({**row, "thumbnail": seen and _thumbnail(seen)})
            yield row
        if not readable:
            raise VLGBertError("None of --images is a readable picture.")

    write_rows(rows(), output_file, columns)
    if html:
        with text_output(html) as page:
            page.write(render([], matches={"cells": cells, "total": total, "query": query}))
        log.info(f"Wrote {html}.")


def _holds_pictures(source: str | Path) -> bool:
    """Whether `source` is read as files of pictures or videos, and so has no columns."""
    files = visible_files(source) if Path(source).is_dir() else [source]
    return any(suffix(file) in (*pictures.SUFFIXES, *videos.SUFFIXES) for file in files)


def _candidates(
    predictor: Predictor, texts: str | Path | Sequence[str], column: str | Sequence[str] | None, options: ReaderOptions
) -> list[str]:
    given: Iterable[object] = texts if not isinstance(texts, str | Path) else ()
    if isinstance(texts, str | Path):
        given = (
            row.text for row in row_texts(predictor, open_for(predictor, texts, as_list(column), **options), column)
        )
    found: dict[str, None] = {}
    for text in given:
        found[" ".join(map(str, text)) if isinstance(text, tuple) else str(text).strip()] = None
        if len(found) > MOST_TEXTS:
            raise VLGBertError(f"--texts is over the limit of {MOST_TEXTS:,} different texts.")
    if not any(found):
        raise VLGBertError("--texts holds no text.")
    return list(filter(None, found))


def _named(found: Found, texts: Sequence[str], directions: np.ndarray, top_k: int | None) -> Matched:
    for pair, direction in found:
        if direction is None:
            yield {"image": pair.seen.name, "text": None, "score": None}, None
            continue
        scores = directions @ direction
        best = [{"text": texts[i], "score": float(scores[i])} for i in np.argsort(-scores, kind="stable")[: top_k or 1]]
        yield {"image": pair.seen.name, **best[0], **({"top": best} if top_k else {})}, pair.seen


def _ranked(found: Found, query: np.ndarray, top_k: int | None) -> Matched:
    """Only the pictures that a sheet can show are held."""
    rows: list[Record] = []
    best: list[tuple[float, int, Picture | Video]] = []
    for pair, direction in found:
        if direction is not None:
            rows.append({"image": pair.seen.name, "score": (score := float(query @ direction))})
            (heapq.heappush if len(best) < MOST_SHOWN else heapq.heappushpop)(best, (score, -len(rows), pair.seen))
    shown = (seen for *_, seen in sorted(best, reverse=True))
    for row in sorted(rows, key=lambda row: -row["score"])[:top_k]:
        yield row, next(shown, None)


def _thumbnail(seen: Picture | Video) -> str:
    picture = seen.open() if isinstance(seen, Picture) else next(seen.frames())
    picture.thumbnail(_THUMBNAIL)
    picture.save(stream := io.BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
