"""Score a parser on a treebank, from its raw text and from its own words."""

from pathlib import Path
from typing import Any

from vlgbert.corpora.files import windows
from vlgbert.corpora.formats.treebanks import one_scheme, treebank_scheme
from vlgbert.inference.predictor import Predictor
from vlgbert.logs import progress
from vlgbert.syntax.conll2018 import Tally, read_passages


def score_treebank(predictor: Predictor, file: str | Path) -> dict[str, Any]:
    """CoNLL 2018's F1 scores on raw text, and under `gold_words` with the treebank's words and sentences."""
    predictor.parse([])  # Refuses a model without the head before the file is read.
    scheme = treebank_scheme(Path(file))
    one_scheme({predictor.stored.name: predictor.stored.config.get("syntax_scheme") or scheme, str(file): scheme})
    raw, given, sentences, words = Tally(), Tally(), 0, 0
    for window in windows(progress(read_passages(file), "Parsing", "paragraphs"), lambda passage: len(passage[0])):
        trees = iter(predictor.parse([sentence["words"] for _, gold in window for sentence in gold]))
        for (_, gold), parsed in zip(window, predictor.parse([text for text, _ in window]), strict=True):
            raw.add(gold, parsed)
            own = [next(trees)[0] for _ in gold]
            for tree, sentence in zip(own, gold, strict=True):
                tree["offsets"], tree["multiword_tokens"] = sentence["offsets"], sentence["multiword_tokens"]
                sentences, words = sentences + 1, words + len(tree["words"])
            given.add(gold, own)
    return {**raw.scores, "gold_words": given.scores, "treebank": {"sentences": sentences, "words": words}}
