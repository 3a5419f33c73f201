"""Collect from a corpus the label sets of its tags and lemmas, and its exceptions to the rules for splitting words."""

from collections import Counter
from collections.abc import Sequence

from vlgbert.corpora.formats.treebanks import Sentence, column
from vlgbert.segmentation_vlgbert import COMPOUNDS, LONGEST_SPLIT, split_tokens
from vlgbert.tags_vlgbert import FIELDS, PLAIN_SCRIPTS, edit_script

_MAX_LABELS, _MAX_SPLITS = 2000, 5000


def field_labels(sentence: Sentence, name: str) -> list[str | None]:
    """Return each word's label for one field, or None where the corpus has none. A lemma's label is its edit script."""
    values = column(sentence, name)
    if name == "feats" and values:
        return [*values]
    pairs = zip(sentence["words"], values or "_" * len(sentence["words"]), strict=True)
    return [None if value == "_" else edit_script(word, value) if name == "lemmas" else value for word, value in pairs]


def tag_labels(sentences: Sequence[Sentence]) -> dict[str, list[str]]:
    """Return the most frequent labels of each field that the sentences annotate."""
    labels_by_field = {}
    for name in FIELDS:
        counts = Counter(label for sentence in sentences for label in field_labels(sentence, name) if label)
        if labels := [label for label, _ in counts.most_common(_MAX_LABELS)]:
            labels_by_field[name] = list(dict.fromkeys([*PLAIN_SCRIPTS, *labels])) if name == "lemmas" else labels
    return {name: labels for name, labels in labels_by_field.items() if labels != ["_"]}


def word_splits(sentences: Sequence[Sentence]) -> dict[str, list[str]]:
    """Return the tokens that the corpus splits differently from our rules, each with its words in the corpus.

    The corpus's way must occur at least three times, and more often than the rules' way.
    """
    texts = [[word.lower() for word in sentence["words"]] for sentence in sentences]
    # Both counters are keyed by a token followed by its words.
    unsplit = Counter((word, word) for words in texts for word in words if not word.isalpha())
    multiwords = Counter(
        tuple(map(str.lower, token)) for sentence in sentences for token in sentence.get("multiwords") or ()
    )
    disagreements = []
    for (form, *words), count in (unsplit + multiwords).most_common():
        by_rules = tuple(word for token in split_tokens(f"{form} x")[:-1] for word in token.words)
        if count > 2 and list(by_rules) != words and 0 < len(by_rules) <= LONGEST_SPLIT and form.split() == [form]:
            disagreements.append((form, words, count, by_rules))

    rule_splits = {by_rules for *_, by_rules in disagreements}
    ngrams = (
        tuple(words[start : start + size])
        for size in set(map(len, rule_splits))
        for words in texts
        for start in range(len(words) - size + 1)
    )
    rule_split_counts = Counter(ngram for ngram in ngrams if ngram in rule_splits)
    exceptions = [
        (form, words) for form, words, count, by_rules in disagreements if count > rule_split_counts[by_rules]
    ]

    # If hyphenated words outnumber hyphens that stand alone, the corpus keeps all its compounds whole.
    hyphenated = sum(count for (word, _), count in unsplit.items() if "-" in word and word.replace("-", "").isalpha())
    if hyphenated > max(2, unsplit["-", "-"]):
        exceptions.insert(0, (COMPOUNDS, [COMPOUNDS]))
    return dict(reversed(exceptions[:_MAX_SPLITS]))  # Of a token's two splits, the more frequent comes last and wins.
