"""What a corpus can teach beside its trees: the labels of each field, and how it splits words."""

from collections import Counter
from collections.abc import Sequence

from vlgbert.corpora.formats.treebanks import Sentence, column
from vlgbert.segmentation_vlgbert import COMPOUNDS, LONGEST_SPLIT, split_tokens
from vlgbert.tags_vlgbert import FIELDS, PLAIN_SCRIPTS, edit_script

_MOST_LABELS, _MOST_SPLITS = 2000, 5000


def field_labels(sentence: Sentence, name: str) -> list[str | None]:
    """One for each word; None where the corpus does not say."""
    values = column(sentence, name)
    if name == "feats" and values:
        return [*values]
    pairs = zip(sentence["words"], values or "_" * len(sentence["words"]), strict=True)
    return [None if value == "_" else edit_script(word, value) if name == "lemmas" else value for word, value in pairs]


def tag_labels(sentences: Sequence[Sentence]) -> dict[str, list[str]]:
    """The commonest labels of each field that the sentences have."""
    found = {}
    for name in FIELDS:
        counts = Counter(label for sentence in sentences for label in field_labels(sentence, name) if label)
        if labels := [label for label, _ in counts.most_common(_MOST_LABELS)]:
            found[name] = list(dict.fromkeys([*PLAIN_SCRIPTS, *labels])) if name == "lemmas" else labels
    return {name: labels for name, labels in found.items() if labels != ["_"]}


def word_splits(sentences: Sequence[Sentence]) -> dict[str, list[str]]:
    """Spellings that the corpus splits otherwise than the rules do, at least thrice and more often than not."""
    texts = [[word.lower() for word in sentence["words"]] for sentence in sentences]
    seen = Counter((word, word) for words in texts for word in words if not word.isalpha())
    tokens = Counter(tuple(map(str.lower, token)) for own in sentences for token in own.get("multiwords") or ())
    disputed = []
    for (form, *words), count in (seen + tokens).most_common():
        ruled = tuple(word for token in split_tokens(f"{form} x")[:-1] for word in token.words)
        if count > 2 and list(ruled) != words and 0 < len(ruled) <= LONGEST_SPLIT and form.split() == [form]:
            disputed.append((form, words, count, ruled))
    wanted = {ruled for *_, ruled in disputed}
    runs = (
        tuple(words[start : start + size])
        for size in set(map(len, wanted))
        for words in texts
        for start in range(len(words) - size + 1)
    )
    as_ruled = Counter(run for run in runs if run in wanted)
    kept = [(form, words) for form, words, count, ruled in disputed if count > as_ruled[ruled]]
    hyphenated = sum(count for (word, _), count in seen.items() if "-" in word and word.replace("-", "").isalpha())
    if hyphenated > max(2, seen["-", "-"]):
        kept.insert(0, (COMPOUNDS, [COMPOUNDS]))
    return dict(reversed(kept[:_MOST_SPLITS]))  # Of two readings, the commoner one is written last.
