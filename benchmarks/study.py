"""Does grounding reach the encoder, and is it vision that does? The encoders of `ablate`, probed on single words."""

import shutil

import vlgbert
from benchmarks.common import DATA, RESULTS, RUNS
from vlgbert.classification.cached_encoder import cached_encoder
from vlgbert.hub.loading import has_bfloat16
from vlgbert.training.runs import default_device, training_arguments

LEXICAL = DATA / "lexical"
WORD_TASKS = {
    "similarity": [LEXICAL / f"{name}.txt" for name in ("vissim", "men-3k", "simlex-999")],
    "things": LEXICAL / "things",
    "cslb": LEXICAL / "cslb.csv",
    "coda": LEXICAL / "coda.csv",
    "vicomte": LEXICAL / "vicomte",
}

if __name__ == "__main__":
    args = training_arguments({"bf16": has_bfloat16(default_device())}, RUNS / "unused")
    models = {
        "vision": cached_encoder("laptop", args),
        "text": cached_encoder("laptop", args, grounding="text"),
        "backbone": "intfloat/e5-small-v2",
    }
    vlgbert.probe(models, WORD_TASKS, RUNS / "study", baselines=[], word_half="reported", overwrite=True)
    (RESULTS / "study").mkdir(exist_ok=True)
    for name in ("results.json", "results.md"):
        shutil.copy(RUNS / "study" / name, RESULTS / "study")
