"""Detect the language of a corpus or a text. The lookup table and spaCy's default parser know only English."""

import re
from collections.abc import Sequence

ENGLISH = "en"
_SAMPLED_TEXTS, _CHARS_PER_TEXT = 200, 300
_MIN_LETTERS = 100
_COMMON_ENGLISH = re.compile(r"\b(?:the|and|of|to|is|are|my|you|your|it|this|that|with|for|not|have|what|how|can)\b")
# A difference of log-likelihoods. Product names and code stay under it, and most foreign five-word sentences exceed it.
_MIN_LEAD_OVER_ENGLISH = 30
_SMALLEST_MULTILINGUAL_VOCABULARY = 100_000


def guess_language(texts: Sequence[str]) -> str:
    """Return the corpus's ISO 639 code, from a sample of its texts. Too little text to tell counts as English."""
    import py3langid  # Importing it loads its model, which takes time.

    sample = " ".join(text[:_CHARS_PER_TEXT] for text in texts[:: len(texts) // _SAMPLED_TEXTS + 1])
    return py3langid.classify(sample)[0] if sum(map(str.isalpha, sample)) >= _MIN_LETTERS else ENGLISH


def is_foreign(text: str) -> bool:
    """Return whether one text is clearly in another language than English."""
    # Sample slices from all over the text, so that a greeting or a footer does not decide.
    starts = range(0, len(text), max(_CHARS_PER_TEXT, len(text) // 10))
    sample = " ".join(text[start : start + _CHARS_PER_TEXT] for start in starts).lower()
    words = [word for word in sample.split() if any(map(str.isalpha, word))]
    if 10 * len(_COMMON_ENGLISH.findall(sample)) >= len(words):
        return False  # Common words identify most English texts, much faster than the model does.
    import py3langid

    scores = dict(py3langid.rank(re.sub(r"\S*[@/_\d]\S*|[^\w\s'’.,?!]", " ", sample)))
    return max(scores.values()) - scores[ENGLISH] > _MIN_LEAD_OVER_ENGLISH


def is_english_model(language: str | None, vocabulary_size: int) -> bool:
    """Return whether a model was trained on English, from a backbone that knows no other language."""
    return language == ENGLISH and vocabulary_size < _SMALLEST_MULTILINGUAL_VOCABULARY
