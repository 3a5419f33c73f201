"""Score a parser on a treebank, from its raw text and from its own words."""

from pathlib import Path
from typing import Any

from vlgbert.corpora.files import chunks
from vlgbert.corpora.formats.treebanks import one_scheme, treebank_scheme
from vlgbert.inference.predictor import Predictor
from vlgbert.logs import progress
from vlgbert.syntax.conll2018 import Conll2018Scorer, read_passages


def score_treebank(predictor: Predictor, file: str | Path) -> dict[str, Any]:
    """Return the CoNLL 2018 F1 scores on raw text, and under `gold_words` those with the gold segmentation."""
    predictor.parse([])  # Refuses a model without the head before the file is read.
    scheme = treebank_scheme(Path(file))
    one_scheme({predictor.stored.name: predictor.stored.config.get("syntax_scheme") or scheme, str(file): scheme})
    from_raw_text, from_gold_words, sentences, words = Conll2018Scorer(), Conll2018Scorer(), 0, 0
    for window in chunks(progress(read_passages(file), "Parsing", "paragraphs"), lambda passage: len(passage[0])):
        trees = iter(predictor.parse([sentence["words"] for _, gold in window for sentence in gold]))
        for (_, gold), parsed in zip(window, predictor.parse([text for text, _ in window]), strict=True):
            from_raw_text.add(gold, parsed)
            passage_trees = [next(trees)[0] for _ in gold]
            for tree, sentence in zip(passage_trees, gold, strict=True):
                tree["offsets"], tree["multiword_tokens"] = sentence["offsets"], sentence["multiword_tokens"]
                sentences, words = sentences + 1, words + len(tree["words"])
            from_gold_words.add(gold, passage_trees)
    return {
        **from_raw_text.scores,
        "gold_words": from_gold_words.scores,
        "treebank": {"sentences": sentences, "words": words},
    }
