"""Score parses of gold words. As in CoNLL 2018, every word counts, and the subtypes of relations are ignored."""

from collections.abc import Iterable

from vlgbert.corpora.formats.treebanks import Sentence, column
from vlgbert.parsing_vlgbert import Tree


def universal(relation: str) -> str:
    """Return a relation without its subtype: `nmod` for `nmod:poss`."""
    return relation.split(":")[0]


def count_attachments(gold: Iterable[Sentence], predicted: Iterable[Tree]) -> tuple[int, int, int]:
    """Return the numbers of words, of words with the right head, and of words with the right head and relation.

    Unlike scores, these counts can be summed over processes.
    """
    words = attached = labelled = 0
    for sentence, tree in zip(gold, predicted, strict=True):
        for head, relation, predicted_head, predicted_relation in zip(
            sentence["heads"], sentence["relations"], tree.heads, tree.relations, strict=True
        ):
            words += 1
            attached += head == predicted_head
            labelled += head == predicted_head and universal(relation) == universal(predicted_relation)
    return words, attached, labelled


def count_tags(gold: Iterable[Sentence], predicted: Iterable[Tree], name: str) -> tuple[int, int]:
    """Return how many words have the right value of the field `name`, and how many have a gold value."""
    matches = [
        gold_value == predicted_value
        for sentence, tree in zip(gold, predicted, strict=True)
        for gold_value, predicted_value in zip(column(sentence, name), tree.tags[name], strict=False)
        if gold_value != "_" or name == "feats"  # For features, "_" means that the word has none.
    ]
    return sum(matches), len(matches)


def attachment_scores(words: int, attached: int, labelled: int) -> dict[str, float]:
    """Return the unlabelled and labelled attachment scores for the counts of `count_attachments`."""
    return {"uas": attached / words, "las": labelled / words, "words": words}
