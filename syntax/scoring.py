"""Attachment scores as CoNLL 2018 defines them: every word counts, and relation subtypes do not."""

from collections.abc import Iterable

from vlgbert.corpora.treebanks import Sentence
from vlgbert.parsing_vlgbert import Tree


def universal(relation: str) -> str:
    return relation.split(":")[0]


def count_attachments(gold: Iterable[Sentence], predicted: Iterable[Tree]) -> tuple[int, int, int]:
    """Words, those with the right head, and those with the right relation too. Counts add up across processes."""
    words = attached = labelled = 0
    for sentence, tree in zip(gold, predicted, strict=True):
        for head, relation, our_head, our_relation in zip(
            sentence["heads"], sentence["relations"], tree.heads, tree.relations, strict=True
        ):
            words += 1
            attached += head == our_head
            labelled += head == our_head and universal(relation) == universal(our_relation)
    return words, attached, labelled


def attachment_scores(words: int, attached: int, labelled: int) -> dict[str, float]:
    return {"uas": attached / words, "las": labelled / words, "words": words}
