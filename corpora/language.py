"""Which language a corpus is in. The lookup table and spaCy's default parser know only English."""

from collections.abc import Sequence

ENGLISH = "en"
_SAMPLED_TEXTS, _CHARS_PER_TEXT = 200, 300
_FEWEST_LETTERS = 100


def guess_language(texts: Sequence[str]) -> str:
    """Its ISO 639 code, from a sample spread over the texts. Too little text to tell counts as English."""
    import py3langid  # It unpacks its model.

    sample = " ".join(text[:_CHARS_PER_TEXT] for text in texts[:: len(texts) // _SAMPLED_TEXTS + 1])
    return py3langid.classify(sample)[0] if sum(map(str.isalpha, sample)) >= _FEWEST_LETTERS else ENGLISH
