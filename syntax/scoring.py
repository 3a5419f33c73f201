"""Attachment scores as CoNLL 2018 defines them: every word counts, and relation subtypes do not."""

from collections.abc import Iterable

from vlgbert.corpora.formats.treebanks import Sentence, column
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


def count_tags(gold: Iterable[Sentence], predicted: Iterable[Tree], name: str) -> tuple[int, int]:
    """Words whose value of a field is right, and those that have one."""
    pairs = (zip(column(own, name), tree.tags[name], strict=False) for own, tree in zip(gold, predicted, strict=True))
    matches = [given == ours for own in pairs for given, ours in own if given != "_" or name == "feats"]
    return sum(matches), len(matches)


def attachment_scores(words: int, attached: int, labelled: int) -> dict[str, float]:
    return {"uas": attached / words, "las": labelled / words, "words": words}
