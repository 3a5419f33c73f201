"""Keep a person's labels in a journal, a file of JSON Lines that is only ever appended to."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vlgbert.corpora.examples import plain_form
from vlgbert.corpora.labels.spellings import key, spelling
from vlgbert.corpora.splits import MAX_CLASSES
from vlgbert.errors import VLGBertError

JOURNAL = "labels.jsonl"
_LONGEST_NAME = 100


class LabelStore:
    """The classes and the answers so far. Each change is on disk before its method returns.

    An answer belongs to a text and not to a row, so it holds for the text's copies, and survives sorting the inbox.

    Args:
        given: The labels that the inbox has already, by text. An answer in the journal overrules them.

    Attributes:
        classes: Each class's description, by name.
        answered: The texts that have an answer in the journal, the latest last.
    """

    def __init__(self, folder: Path, given: Mapping[str, str] | None = None):
        self._path = folder / JOURNAL
        self.classes: dict[str, str] = {}
        self.answered: list[str] = []
        self._names: dict[str, str] = {}  # By the key of every name that a class has had, its current one.
        self._answers: dict[str, list[str | None]] = {}
        self._given = {plain_form(text): label for text, label in (given or {}).items()}
        self._replay()
        for name in self._given.values():
            self.propose_class(name)

    def answers(self) -> dict[str, str | None]:
        """Return each answered text's class, or None if it was skipped, by the text's `plain_form`."""
        given = {form: self._names[key(name)] for form, name in self._given.items()}
        return given | {form: history[-1] for form, history in self._answers.items() if history}

    def answer(self, text: str, label: str | None) -> None:
        """Give the text a class, which is added if it is new. None skips the text."""
        self._record({"action": "answer", "text": text, "label": None if label is None else self.add_class(label)})

    def undo(self, text: str) -> None:
        """Take back the text's latest answer."""
        if not self._answers.get(plain_form(text)):
            raise VLGBertError("There is nothing to undo.")
        self._record({"action": "undo", "text": text})

    def add_class(self, name: str, description: str = "") -> str:
        """Add a class unless it exists under some spelling, and return its name."""
        if not (existing := self._existing(name := _checked_name(name))) and len(self.classes) >= MAX_CLASSES:
            raise VLGBertError(f"There can be at most {MAX_CLASSES:,} classes.")
        if not existing or (description and description != self.classes[existing]):
            self._record({"action": "class", "name": existing or name, "description": description})
        return existing or name

    def propose_class(self, name: str, description: str = "") -> None:
        """Add a class from a file or a flag, unless it was added before and has been renamed since."""
        self.add_class(self.current_name(name), description)

    def current_name(self, name: str) -> str:
        """Return what a class is called now, after any renaming."""
        return self._names.get(key(spelling(name)), name)

    def rename_class(self, name: str, new_name: str) -> None:
        """Rename a class. If another class has the new name, the two are merged."""
        if not (old := self._existing(name)):
            raise VLGBertError(f"There is no class called {name!r}. It may have been renamed in another tab.")
        other = self._existing(new_name := _checked_name(new_name))
        self._record({"action": "rename", "name": old, "new_name": new_name if other in (None, old) else other})

    def _existing(self, name: str) -> str | None:
        current = self.current_name(name)
        return current if current in self.classes and key(current) == key(spelling(name)) else None

    def _record(self, entry: dict[str, Any]) -> None:
        with self._path.open("ab", buffering=0) as journal:
            size, line = journal.tell(), f"{json.dumps(entry)}\n".encode()
            if journal.write(line) < len(line):
                journal.truncate(size)
                raise VLGBertError(f"There is no room left on the disk for {self._path}. Free some, and try again.")
            os.fsync(journal.fileno())
        self._apply(entry)

    def _replay(self) -> None:
        self._path.touch()
        lines = self._path.read_bytes().splitlines(keepends=True)
        for number, line in enumerate(lines, start=1):
            try:
                self._apply(json.loads(line))
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                if line.endswith(b"\n"):
                    raise VLGBertError(f"{self._path}, line {number} is damaged. Mend or delete it.") from error
                # The machine stopped in the middle of this entry, so the page never confirmed it.
                os.truncate(self._path, self._path.stat().st_size - len(line))
                return
        if lines and not lines[-1].endswith(b"\n"):
            with self._path.open("ab") as journal:
                journal.write(b"\n")

    def _apply(self, entry: Mapping[str, Any]) -> None:
        match entry["action"]:
            case "class":
                self.classes[entry["name"]] = entry["description"]
                self._names[key(entry["name"])] = entry["name"]
            case "rename":
                self._rename(entry["name"], entry["new_name"])
            case "answer":
                label = entry["label"] and self._names[key(entry["label"])]
                self._answers.setdefault(plain_form(entry["text"]), []).append(label)
                self.answered.append(entry["text"])
            case "undo":
                self._answers[form := plain_form(entry["text"])].pop()
                del self.answered[max(i for i, text in enumerate(self.answered) if plain_form(text) == form)]
            case action:
                raise ValueError(action)

    def _rename(self, old: str, new: str) -> None:
        description = self.classes.get(new, self.classes[old])
        self.classes = {new if name == old else name: text for name, text in self.classes.items()} | {new: description}
        self._names = {form: new if name == old else name for form, name in self._names.items()} | {key(new): new}
        for history in self._answers.values():
            history[:] = [new if name == old else name for name in history]


def _checked_name(name: str) -> str:
    if not 0 < len(name := spelling(name)) <= _LONGEST_NAME:
        raise VLGBertError(f"A class needs a name of 1 to {_LONGEST_NAME} characters.")
    return name
