"""Use checkpoints with only torch and transformers: `hub_visitor.py PRETRAINED CLASSIFIER COPIES`."""

import json
import sys
from pathlib import Path

import torch
import transformers

TEXT = "The old axolotl can't sleep. The red banana falls."
LONG_TEXTS = [f"{'do not do . ' * count}the old banana falls ." for count in (0, 100, 1000)]
MAIN_OUTPUTS = {
    "AutoModel": "last_hidden_state",
    "AutoModelForPreTraining": "arc_logits",
    "AutoModelForMaskedLM": "logits",
    "AutoModelForTokenClassification": "logits",
    "AutoModelForSequenceClassification": "logits",
}


def visit(name, auto_class, copy=None):
    torch.manual_seed(0)  # The token classifier's head is new.
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=True)
    model = getattr(transformers, auto_class).from_pretrained(name, trust_remote_code=True)
    if copy:
        model.save_pretrained(copy)
        tokenizer.save_pretrained(copy)
    output = model(**tokenizer(TEXT, return_tensors="pt"))[MAIN_OUTPUTS[auto_class]]
    return type(model).__name__, output.flatten()[:20].tolist()


def pipelines(name):
    tasks = ("text-classification", "text-explanation", "dependency-parsing")
    return {task: transformers.pipeline(task, model=name, trust_remote_code=True, device="cpu")(TEXT) for task in tasks}


def odd_texts(name):
    named = transformers.pipeline("text-classification", model=name, trust_remote_code=True, device="cpu")
    stock = transformers.TextClassificationPipeline(model=named.model, tokenizer=named.tokenizer, device="cpu")
    refusals = []
    for classify in (named, stock):
        try:
            classify(TEXT, precision=0.95)
        except ValueError as error:
            refusals.append(str(error))
    return {
        "long": [named(LONG_TEXTS), named(LONG_TEXTS, truncation=True, batch_size=2), stock(LONG_TEXTS, batch_size=3)],
        "unreadable": named(["", "ж", float("nan")], batch_size=2),
        "refusals": refusals,
    }


if __name__ == "__main__":
    for absent in ("vlgbert", "spacy", "nltk", "captum"):
        sys.modules[absent] = None
    pretrained, classifier, copies = sys.argv[1:]
    seen = {"config": type(transformers.AutoConfig.from_pretrained(classifier, trust_remote_code=True)).__name__}
    for auto_class in MAIN_OUTPUTS:
        copy = str(Path(copies) / auto_class)
        first = visit(classifier if "Sequence" in auto_class else pretrained, auto_class, copy)
        seen[auto_class] = [first, visit(copy, auto_class)]
    seen["pipelines"] = [pipelines(classifier), pipelines(copy)]
    parser = transformers.pipeline("dependency-parsing", model=pretrained, trust_remote_code=True, device="cpu")
    seen["given_words"] = parser([{"words": ["the", "dog", "sleeps", "."]}, ""], batch_size=2)
    seen["odd_texts"] = [odd_texts(classifier), odd_texts(copy)]
    print(json.dumps(seen))
