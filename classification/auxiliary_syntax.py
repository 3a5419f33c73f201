"""Parse the training texts, and keep a classifier's syntax head accurate by an auxiliary loss on their trees."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments
from transformers.utils import ModelOutput

from vlgbert.classification.label_terms import AuxiliaryTree, LabelledRow
from vlgbert.corpora.formats.treebanks import Sentence
from vlgbert.heads_vlgbert import torch_scorer
from vlgbert.inference.encoding import encode_texts, first_offsets, first_text, padded_inputs, words_of
from vlgbert.inference.torch_backend import batch_budget
from vlgbert.logs import progress
from vlgbert.parsing_vlgbert import batches_by_length, pad
from vlgbert.pretraining.terms.attention import attention_targets
from vlgbert.segmentation_vlgbert import Span, align_tokens
from vlgbert.syntax.spacy_trees import DEFAULT_PIPELINE, parse_paragraphs
from vlgbert.training.terms import IGNORED, Batch, Term, summed_cross_entropy
from vlgbert.training.trainer import gather_in_order, rank_indices, training_autocast
from vlgbert.trees_vlgbert import decode_forest

AddTrees = Callable[[PreTrainedModel, PreTrainedTokenizerBase, Sequence[LabelledRow], TrainingArguments], None]
_FEWEST_TREES, ROWS_PER_TREE = 1000, 8


class AuxiliarySyntaxTerm(Term[LabelledRow]):
    """The loss on the arcs and relations of the trees that `add_own_trees` or `add_parser_trees` gave the rows.

    An attention head that was held to the tree is held to these too.
    """

    name = "tree"

    def __init__(self, weight: float):
        self.weight = weight

    def targets(self, rows: Sequence[LabelledRow]) -> dict[str, np.ndarray]:
        # Even a batch without a tree runs the head, since every rank must use the same weights.
        places = [place for place, row in enumerate(rows) if "tree" in row] or [0]
        trees = [rows[place].get("tree", AuxiliaryTree(word_positions=[], heads=[], relations=[])) for place in places]
        return {
            "tree_rows": np.array(places),
            "word_positions": pad([tree["word_positions"] for tree in trees], 0),
            "heads": pad([tree["heads"] for tree in trees], IGNORED),
            "relations": pad([tree["relations"] for tree in trees], IGNORED),
        }

    def count(self, batch: Batch) -> Tensor:
        return (batch["heads"] != IGNORED).sum()

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        loss = summed_cross_entropy(output.arc_logits, batch["heads"])
        if output.relation_logits is not None:
            loss = loss + summed_cross_entropy(output.relation_logits, batch["relations"])
        if output.attention_logits is not None:
            loss = loss + summed_cross_entropy(output.attention_logits, attention_targets(batch))
        return loss


def rows_for_trees(rows: Sequence[LabelledRow]) -> list[LabelledRow]:
    """Return the evenly spaced rows that get trees. They keep the head as accurate as all rows would."""
    count = min(len(rows), max(_FEWEST_TREES, len(rows) // ROWS_PER_TREE))
    return [rows[index * len(rows) // count] for index in range(count)]


def add_own_trees(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, rows: Sequence[LabelledRow], args: TrainingArguments
) -> None:
    """Give each row the tree that the model itself finds before training."""
    names, score = model.config.syntax_relations or [], torch_scorer(model.eval())
    root = names.index("root") if "root" in names else IGNORED
    local_rows = [rows[index] for index in rank_indices(len(rows), args)]
    trees: dict[int, AuxiliaryTree] = {}
    batches = list(batches_by_length([len(row["input_ids"]) for row in local_rows], batch_budget(model.device)))
    for batch in progress(batches, "Parsing the training texts", "batches"):
        texts = [local_rows[index]["text"] for index in batch]
        encoded = encode_texts(tokenizer, texts, with_offsets=True)[0]
        words = list(map(words_of, texts, encoded))
        positions = pad([located.positions for located in words], 0)
        with training_autocast(args):
            arc_logits, relation_ids, _ = score({**padded_inputs(tokenizer, encoded), "word_positions": positions})
        for place, (index, located) in enumerate(zip(batch, words, strict=True)):
            heads = decode_forest(arc_logits[place], located.sentence_lengths)
            relations = [
                root if not head or relation_ids is None else int(relation_ids[place, word, head])
                for word, head in enumerate(heads)
            ]
            trees[index] = AuxiliaryTree(word_positions=located.positions, heads=heads, relations=relations)
    for row, tree in zip(rows, gather_in_order([trees[index] for index in range(len(local_rows))]), strict=True):
        row["tree"] = tree


def add_parser_trees(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, rows: Sequence[LabelledRow], args: TrainingArguments
) -> None:
    """Give each row spaCy's tree, so that a head which learnt from spaCy goes on learning on the user's texts."""
    ids = {name: index for index, name in enumerate(model.config.syntax_relations or ())}
    texts = [rows[index]["text"] for index in rank_indices(len(rows), args)]
    offsets = list(map(first_offsets, encode_texts(tokenizer, texts, with_offsets=True)[0]))
    read = [first_text(text)[: max(end for _, end in spans)] for text, spans in zip(texts, offsets, strict=True)]
    sentences = parse_paragraphs(DEFAULT_PIPELINE, (" ".join(text.split()) for text in read))
    trees = [
        _aligned(text, spans, sentences, ids)
        for text, spans in zip(progress(read, "Parsing the training texts", "texts"), offsets, strict=True)
    ]
    for row, tree in zip(rows, gather_in_order(trees), strict=True):
        row["tree"] = tree


def _aligned(text: str, offsets: Sequence[Span], sentences: Iterator[Sentence], ids: dict[str, int]) -> AuxiliaryTree:
    """Consume the `sentences` of `text`, and return them as one tree over its tokens.

    A sentence with a word that the tokenizer drops is left out.
    """
    tree, end = AuxiliaryTree(word_positions=[], heads=[], relations=[]), 0
    while text[end:].strip():
        sentence, spans, before = next(sentences), [], len(tree["heads"])
        for word in sentence["words"]:
            end = text.index(word, end) + len(word)
            spans.append((end - len(word), end))
        if all(by_word := align_tokens(offsets, spans)):
            tree["word_positions"] += [tokens[0] for tokens in by_word]
            tree["heads"] += [head and head + before for head in sentence["heads"]]
            tree["relations"] += [ids.get(name, IGNORED) for name in sentence["relations"]]
    return tree
