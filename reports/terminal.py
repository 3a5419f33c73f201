"""Render results as plain text. They use signs and bars and no colour, so they read the same in a pipe or a log."""

import textwrap
from collections.abc import Mapping
from typing import Any

from vlgbert.logs import visible
from vlgbert.reports.layout import (
    METHOD_NAMES,
    deciding_words,
    grounded_words,
    label_text,
    meaning_of_numbers,
    placed_words,
    ranked_labels,
    role,
    shortened,
)

_WIDTH = 100
_BAR_WIDTH = 20
_MAX_WORDS = 10


def _one_line(text: object) -> str:
    """Return a user's text on one line, with its control characters escaped."""
    return visible(" ".join(str(text).split()))


def explanation_view(explanation: Mapping[str, Any]) -> str:
    """Return an explanation as text: the probabilities, the strongest words, and whatever else it has."""
    label = _one_line(explanation["label"])
    lines = [*textwrap.wrap(shortened(_one_line(explanation["text"]), 2000), _WIDTH), ""]
    if "line" in explanation:
        lines.insert(0, f"Line {explanation['line']}:")
    if explanation["label"] is None:
        return "\n".join([*lines, f"There is no label: {explanation['reason']}."])
    if explanation["probabilities"] is None:
        lines.append(f"{label} = {explanation['score']:.4g}")
    lines += [
        f"  {share:6.1%}  {'#' * round(_BAR_WIDTH * share):<{_BAR_WIDTH}}  {_one_line(name)}"
        for name, share in ranked_labels(explanation)
    ]
    lines += ["", f"Words for (+) and against (-) {label}, by {METHOD_NAMES[explanation['method']]}:"]
    for word in sorted(placed_words(explanation), key=lambda word: -word["strength"])[:_MAX_WORDS]:
        bar = ("+" if word["side"] == "for" else "-") * round(_BAR_WIDTH * word["strength"])
        lines.append(f"  {word['contribution']:+6.2f}  {bar:<{_BAR_WIDTH}}  {_one_line(word['text'])}")
    lines.append(f"  {meaning_of_numbers(explanation)}")
    for title, section in _later_sections(explanation).items():
        lines += ["", _one_line(f"{title}:"), *(f"  {_one_line(line)}" for line in section)] if section else []
    return "\n".join(lines)


def _later_sections(explanation: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the lines of each section that follows the words, by its title."""
    sections = {
        "Phrases": [
            f"{phrase['contribution']:+.2f} {phrase['text']} ({role(explanation, phrase['head'])})"
            for phrase in explanation["phrases"]
        ]
    }
    if contrast := explanation.get("contrast"):
        names = explanation["label"], contrast["label"]
        sections[f"Why {names[0]} and not {names[1]}"] = [
            f"For {name}: " + (", ".join(f"{word['text']} {word['contribution']:+.2f}" for word in words) or "no word")
            for name, words in zip(names, deciding_words(explanation), strict=True)
        ]
    sections["The most similar labelled rows, where 1 is the same text and 0 an unrelated one"] = [
        f"{row['similarity']:z.2f} {label_text(row['label'])}, line {row['line']}: {shortened(row['text'], _WIDTH)}"
        for row in explanation.get("similar_rows", ())
    ]
    sections["Grounded words"] = [
        f"{word['text']} ({word['concept']['synset']}): {shortened(word['concept']['definition'], 60)}"
        + (f"; looks like {', '.join(neighbours[:3])}" if (neighbours := word["concept"]["neighbours"]) else "")
        for word in grounded_words(explanation)
    ]
    return sections


def overview_view(overview: Mapping[str, Any]) -> str:
    """Return an overview as text: the confusion matrix, the typical phrases and the most confident errors."""
    labels = overview["labels"]
    lines = [
        f"Accuracy {overview['accuracy']:.1%} on {overview['rows']:,} {'training ' * overview['is_in_sample']}rows. "
        "Rows are true classes, columns predicted:",
        "",
    ]
    lines.append("    " + "".join(f"{number:>7}" for number in range(1, len(labels) + 1)))
    for number, (label, counts) in enumerate(zip(labels, overview["confusion"], strict=True), start=1):
        lines.append(f"{number:>4}" + "".join(f"{count:>7}" for count in counts) + f"  {_one_line(label)}")
    lines += ["", f"Typical phrases, from {overview['phrase_rows']:,} rows that the model got right:"]
    for label, phrases in overview["typical_phrases"].items():
        lines.append("  " + _one_line(f"{label}: " + "; ".join(phrase["text"] for phrase in phrases)))
    lines += ["", "Most confident errors:"] if overview["errors"] else []
    for error in overview["errors"]:
        lines.append(
            "  "
            + _one_line(
                f"line {error['line']}: {error['score']:.0%} {error['label']}, labelled {error['true_label']}: "
                f"{shortened(error['text'], 120)}"
            )
        )
    return "\n".join(lines)
