"""Render results as plain text. They use signs and bars and no colour, so they read the same in a pipe or a log."""

import textwrap
from collections.abc import Mapping
from typing import Any

from vlgbert.logs import visible
from vlgbert.phrases_vlgbert import Arc
from vlgbert.reports.layout import METHOD_NAMES, PlacedWord, grounded_words, placed_words, ranked_labels, shortened

_WIDTH = 100
_BAR_WIDTH = 20
_MAX_WORDS = 10


def _one_line(text: object) -> str:
    """Return a user's text on one line, with its control characters escaped."""
    return visible(" ".join(str(text).split()))


def explanation_view(explanation: Mapping[str, Any]) -> str:
    """Return an explanation as text: the probabilities, the strongest words and phrases, and the concepts."""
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
    words, arcs = placed_words(explanation), explanation["arcs"]
    for word in sorted(words, key=lambda word: -word["strength"])[:_MAX_WORDS]:
        bar = ("+" if word["side"] == "for" else "-") * round(_BAR_WIDTH * word["strength"])
        attachment = f"  ({_attachment(arcs[word['number'] - 1], words)})" if arcs else ""
        lines.append(f"  {word['contribution']:+6.2f}  {bar:<{_BAR_WIDTH}}  {_one_line(word['text'])}{attachment}")
    if explanation["phrases"]:
        lines += ["", "Phrases:"]
    for phrase in explanation["phrases"]:
        lines.append(
            f"  {phrase['contribution']:+6.2f}  {_one_line(phrase['text'])}  "
            f"({_attachment(arcs[phrase['head'] - 1], words)})"
        )
    if concepts := grounded_words(explanation):
        lines += ["", "Grounded words:"]
    for grounded in concepts:
        concept = grounded["concept"]
        classes, neighbours = (", ".join(concept[name][:3]) for name in ("imagenet_classes", "neighbours"))
        lines.append(
            "  " + _one_line(f"{grounded['text']} ({concept['synset']}): {shortened(concept['definition'], 80)}")
        )
        lines.append("    " + _one_line(f"from {classes}; looks like {neighbours}"))
    return "\n".join(lines)


def _attachment(arc: Arc, words: list[PlacedWord]) -> str:
    """Describe an arc, as in "nsubj of sleeps, 98%"."""
    head = f" of {words[arc['head'] - 1]['text']}" if arc["head"] else ""
    return _one_line(f"{arc['relation']}{head}, {arc['confidence']:.0%}")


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
