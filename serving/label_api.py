"""The requests of the labelling page. Several tabs may send them at once."""

import logging
import queue
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from importlib import resources
from itertools import islice
from typing import Annotated, Any

import numpy as np
from fastapi import Body, FastAPI, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse

from vlgbert.corpora.examples import plain_form
from vlgbert.corpora.labels.class_names import rest_class
from vlgbert.corpora.schema import Schema
from vlgbert.errors import VLGBertError, first_line
from vlgbert.hub.folders import digest
from vlgbert.labelling.active_learning import ActiveLearner, Estimate
from vlgbert.labelling.frozen_encoder import FrozenEncoder
from vlgbert.logs import log, visible
from vlgbert.reports.layout import shortened
from vlgbert.serving.guard import Guard
from vlgbert.serving.listening import LOOPBACK

Reply = dict[str, Any]
Field = Annotated[str, Body(embed=True)]
OptionalField = Annotated[str | None, Body(embed=True)]
_MAX_BODY_BYTES = 10_000
_MOST_SHOWN_CHARACTERS, _MOST_FOUND_CHARACTERS, _MOST_FOUND = 20_000, 160, 30
_EXPLAINED_CLASSES, _WORDS_PER_CLASS = 3, 3
_PAGE_FILES = resources.files("vlgbert.serving") / "templates"


class _LatestMessage(logging.Handler):
    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text = record.getMessage()


class Labelling:
    """What the page can ask of an `ActiveLearner`.

    A text's id is its digest, so a tab that stays open while the file changes cannot label another text by mistake.
    """

    def __init__(self, learner: ActiveLearner, encoder: FrozenEncoder, title: str, precision: float):
        self._learner, self._encoder, self._title, self._precision = learner, encoder, title, precision
        self._ids = [digest(form)[:24] for form in learner.indices]
        self._indices = {text_id: index for index, text_id in enumerate(self._ids)}
        self._lock = threading.Lock()
        self._finish_requests: queue.Queue[float] = queue.Queue()
        self._finished: Future[Reply] | None = None
        self.latest_message = _LatestMessage()

    def state(self, text_id: str | None = None) -> Reply:
        """Return all that the page shows at once, for this text or for the next one to label."""
        with self._lock:
            learner = self._learner
            chosen = (self._index(text_id), None) if text_id else learner.next_text()
            counts, classes = Counter(learner.answers.values()), list(learner.store.classes)
            rest = rest_class(Schema(classes=classes))
            return {
                "title": self._title,
                "precision": self._precision,
                "texts": learner.inbox_size,
                "labelled": len(learner.labels),
                "skipped": counts[None],
                "classes": [{"name": name, "count": counts[name]} for name in classes],
                "other": "other" if rest is None else classes[rest],
                "latest": self._id_of(learner.store.answered[-1]) if learner.store.answered else None,
                "current": chosen and {**self._row(chosen[0], _MOST_SHOWN_CHARACTERS), "reason": chosen[1]},
                "ranking": self._ranking(chosen[0]) if chosen else classes,
                "is_finishing": self._finished is not None,
            }

    def answer(self, text_id: str, label: str | None) -> Reply:
        with self._changing() as learner:
            # Another tab may have renamed the class.
            learner.store.answer(learner.texts[self._index(text_id)], label and learner.store.current_name(label))
        return self.state()

    def undo(self, text_id: str) -> Reply:
        with self._changing() as learner:
            learner.store.undo(learner.texts[self._index(text_id)])
        return self.state(text_id)

    def name_class(self, name: str, old_name: str | None, text_id: str | None) -> Reply:
        """Add a class, or with `old_name` rename one."""
        with self._changing() as learner:
            if old_name is None:
                learner.store.add_class(name)
            else:
                learner.store.rename_class(old_name, name)
        return self.state(text_id)

    def search(self, query: str) -> list[Reply]:
        """Return texts that hold all the query's words, or without any the latest answers."""
        with self._lock:
            learner, words = self._learner, plain_form(query).split()
            latest = dict.fromkeys(learner.indices[plain_form(text)] for text in reversed(learner.store.answered))
            matching = (index for form, index in learner.indices.items() if all(word in form for word in words))
            found = islice(matching if words else latest, _MOST_FOUND)
            return [self._row(index, _MOST_FOUND_CHARACTERS) for index in found]

    def evidence(self, text_id: str) -> Reply:
        """Return the words behind the text's likeliest classes, and the text in parts with the first class's marked."""
        fit, index = self._learner.fit, self._index(text_id)
        text = shortened(self._learner.texts[index], _MOST_SHOWN_CHARACTERS)
        if not fit:
            return {"words": [], "parts": [[visible(text), 0]]}
        likeliest = np.argsort(-fit.head(self._learner.vectors[index]).numpy(), kind="stable")[:_EXPLAINED_CLASSES]
        spans, contributions = self._encoder.contributions(text, fit.head, likeliest.tolist())
        spelt = [text[start:end] for start, end in spans]
        contributions *= [any(map(str.isalnum, word)) for word in spelt]
        strengths = contributions.clip(min=0) / contributions.max(initial=1e-9)
        words = [
            (fit.classes[class_id], list(dict.fromkeys(spelt[i] for i in np.argsort(-row) if row[i] > 0.2)))
            for class_id, row in zip(likeliest, strengths, strict=True)
        ]
        parts, end = [], 0
        for (start, next_end), word, strength in zip(spans, spelt, strengths[0].tolist(), strict=True):
            parts += [(visible(text[end:start]), 0), (visible(word), strength)]
            end = next_end
        return {
            "words": [(name, found[:_WORDS_PER_CLASS]) for name, found in words],
            "parts": [*parts, (visible(text[end:]), 0)],
        }

    def estimate(self, precision: float) -> Estimate | None:
        self._precision, fit = precision, self._learner.fit
        return fit.estimate(precision) if fit else None

    def finish(self, precision: float) -> Reply:
        """Ask the main thread to finish, unless a tab has asked already, and wait for its summary."""
        with self._lock:
            if self._finished is None:
                self._finished = Future()
                self._finish_requests.put(precision)
            finished = self._finished
        return finished.result()

    def finish_when_asked(self, finish: Callable[[float], Reply]) -> Reply:
        """Wait for the page to ask, and return the summary that `finish` gives. If that fails, labelling goes on."""
        while True:
            precision, finished = self._finish_requests.get(), self._finished
            assert finished
            log.addHandler(self.latest_message)
            try:
                finished.set_result(summary := finish(precision))
                return summary
            except BaseException as error:
                self._finished = None
                finished.set_exception(VLGBertError(first_line(error) or "Training was interrupted."))
                if not isinstance(error, VLGBertError | OSError):
                    raise
                log.warning(f"Could not finish: {error}")
            finally:
                log.removeHandler(self.latest_message)

    @contextmanager
    def _changing(self) -> Iterator[ActiveLearner]:
        with self._lock:
            if self._finished:
                raise VLGBertError("The classifier is being trained, so the labels cannot change now.")
            yield self._learner
            self._learner.learn()

    def _index(self, text_id: str) -> int:
        if text_id not in self._indices:
            raise VLGBertError("This text is no longer in the file. Reload the page.")
        return self._indices[text_id]

    def _id_of(self, text: str) -> str:
        return self._ids[self._learner.indices[plain_form(text)]]

    def _row(self, index: int, most: int) -> Reply:
        text, answers = visible(shortened(self._learner.texts[index], most)), self._learner.answers
        return {"id": self._ids[index], "text": text, "label": answers.get(index), "is_answered": index in answers}

    def _ranking(self, index: int) -> list[str]:
        """Return every class, the likeliest for this text first."""
        fit = self._learner.fit
        logits = dict(zip(fit.classes, fit.head(self._learner.vectors[index]).tolist(), strict=True)) if fit else {}
        return sorted(self._learner.store.classes, key=lambda name: -logits.get(name, -np.inf))


def build_app(labelling: Labelling) -> FastAPI:
    """Return the page and its routes. A change needs a JSON body, which a browser lets no other site send."""
    app = FastAPI(openapi_url=None, strict_content_type=True)
    page = (_PAGE_FILES / "label.html").read_text(encoding="utf-8")
    for name in ("label.css", "label.js"):
        page = page.replace(f"/* {name} */", (_PAGE_FILES / name).read_text(encoding="utf-8"))

    @app.exception_handler(VLGBertError)
    @app.exception_handler(OSError)
    def refuse(_: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"error": visible(str(error))}, 400)

    @app.get("/")
    def index() -> HTMLResponse:
        return HTMLResponse(page, headers={"X-Frame-Options": "DENY"})

    @app.post("/answer")
    def answer(text_id: Field, label: OptionalField = None) -> Reply:
        return labelling.answer(text_id, label)

    @app.post("/undo")
    def undo(text_id: Field) -> Reply:
        return labelling.undo(text_id)

    @app.post("/classes")
    def name_class(name: Field, old_name: OptionalField = None, text_id: OptionalField = None) -> Reply:
        return labelling.name_class(name, old_name, text_id)

    @app.get("/estimate")
    def estimate(precision: Annotated[float, Query(gt=0, lt=1)]) -> JSONResponse:
        return JSONResponse(labelling.estimate(precision))

    @app.post("/finish")
    def finish(precision: Annotated[float, Body(embed=True, gt=0, lt=1)]) -> Reply:
        return labelling.finish(precision)

    @app.get("/progress")
    def progress() -> str:
        return visible(labelling.latest_message.text)

    for route in (labelling.state, labelling.search, labelling.evidence):
        app.get(f"/{route.__name__}")(route)
    app.add_middleware(Guard, hosts=LOOPBACK, token=None, body_limit=lambda _: _MAX_BODY_BYTES)
    return app
