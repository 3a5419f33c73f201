"""What the multipliers buy: parsing with and without them, paired by seed and by sentence."""

from typing import Any

import vlgbert
from benchmarks.ablations import ARMS, BUDGET
from benchmarks.common import DATA, RUNS, once, trained
from vlgbert.corpora.formats.treebanks import read_treebank
from vlgbert.heads_vlgbert import torch_scorer
from vlgbert.parsing_vlgbert import parse_words
from vlgbert.probing.comparison import compare
from vlgbert.probing.measures import Outcome, measure
from vlgbert.syntax.scoring import count_attachments

ARM_BY_MU = {"off": "mu-0", "0.001": "syntax-only", "1": "mu-1"}
_ABLATIONS_SEED = 42
SEEDS = (_ABLATIONS_SEED, 0, 1)


def parsed(arm: str, seed: int) -> Outcome:
    folder = RUNS / (arm if seed == _ABLATIONS_SEED else f"{arm}-seed-{seed}")
    trained("pretrain", folder, *BUDGET, *ARMS[arm], "--seed", seed)
    gold = list(read_treebank(DATA / "ud_ewt/dev.conllu"))
    parser = vlgbert.Predictor(folder)
    trees = parse_words(
        torch_scorer(parser.model), parser.tokenizer, parser.config, [sentence["words"] for sentence in gold]
    )
    counts = [count_attachments([sentence], [tree]) for sentence, tree in zip(gold, trees, strict=True)]
    words, attached, labelled = zip(*counts, strict=True)
    return Outcome(measures={"uas": measure(attached, words), "las": measure(labelled, words)}, curves={})


def compared() -> dict[str, Any]:
    outcomes = {mu: [parsed(arm, seed) for seed in SEEDS] for mu, arm in ARM_BY_MU.items()}
    return {"seeds": SEEDS, **compare(outcomes, [(mu, "off") for mu in outcomes if mu != "off"])}


if __name__ == "__main__":
    once("multipliers", compared)
