"""Does grounding reach the encoder, and is it vision that does? The encoders of `ablate`, probed on single words."""

import shutil

import vlgbert
from benchmarks.common import DATA, RESULTS, RUNS
from vlgbert.classification.cached_encoder import cached_encoder
from vlgbert.training.runs import training_arguments, with_precision

LEXICAL = DATA / "lexical"
WORD_TASKS = {
    "similarity": [LEXICAL / f"{name}.txt" for name in ("vissim", "men-3k", "simlex-999")],
    "things": LEXICAL / "things",
    "cslb": LEXICAL / "cslb.csv",
    "coda": LEXICAL / "coda.csv",
    "vicomte": LEXICAL / "vicomte",
}

if __name__ == "__main__":
    backbone, unused = "intfloat/e5-small-v2", RUNS / "unused"
    args = training_arguments(with_precision({}, unused, backbone), unused)
    models = {
        "vision": cached_encoder("laptop", args),
        "text": cached_encoder("laptop", args, grounding="text"),
        "backbone": backbone,
    }
    vlgbert.probe(models, WORD_TASKS, RUNS / "study", baselines=[], word_half="reported", overwrite=True)
    (RESULTS / "study").mkdir(exist_ok=True)
    for name in ("results.json", "results.md"):
        shutil.copy(RUNS / "study" / name, RESULTS / "study")
