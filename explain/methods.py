"""Explain texts by relevance propagation or integrated gradients."""

from collections.abc import Callable, Iterable
from functools import cache, partial

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from vlgbert.corpora.examples import Text
from vlgbert.corpora.files import as_list
from vlgbert.errors import VLGBertError
from vlgbert.explanation_vlgbert import explain_text, find_label, unexplained
from vlgbert.inference.encoding import encode_texts, padded_inputs
from vlgbert.inference.predictor import Predictor, as_read, checked, each_text
from vlgbert.inference.streaming import Model, as_predictor
from vlgbert.inference.torch_backend import TorchBackend
from vlgbert.logs import log
from vlgbert.parsing_vlgbert import opening_ids
from vlgbert.relevance_vlgbert import Evidence, NotConservedError
from vlgbert.reports.rendering import Explanation

METHODS = ("relevance", "integrated_gradients")
_TOKENS_PER_BATCH = 1024
_SIMILAR_ROWS = 3


def integrated_gradients(
    model: PreTrainedModel,
    inputs: dict[str, Tensor],
    evidence_in: Evidence,
    *,
    tokenizer: PreTrainedTokenizerBase,
    steps: int,
) -> Tensor:
    """Return each token's attribution, integrated from the padding token's embedding to its own.

    Special tokens and the backbone's prefix keep their embeddings in the baseline.
    """
    from captum.attr import LayerIntegratedGradients  # It takes a second to import.

    ids = inputs["input_ids"]
    special_ids = ids.new_tensor(
        [special for special in tokenizer.all_special_ids if special != tokenizer.unk_token_id]
    )
    is_kept = torch.isin(ids, special_ids)
    is_kept[:, : len(opening_ids(tokenizer))] = True
    others = {name: tensor for name, tensor in inputs.items() if name != "input_ids"}

    def forward(batch: Tensor) -> Tensor:
        repeated = {name: tensor.expand(len(batch), -1) for name, tensor in others.items()}
        return evidence_in(model(input_ids=batch, **repeated).logits.float())

    attributions = LayerIntegratedGradients(forward, model.get_input_embeddings()).attribute(
        ids,
        baselines=torch.where(is_kept, ids, tokenizer.pad_token_id),
        n_steps=steps,
        internal_batch_size=max(1, _TOKENS_PER_BATCH // ids.shape[1]),
    )
    return attributions.detach().sum(dim=-1)[0]


def explain_one(
    predictor: Predictor, text: Text, label: str | int | None, method: str = "relevance", steps: int = 20
) -> Explanation:
    """Explain one text. Integrated gradients replace relevance propagation in a model that does not conserve it."""
    model, tokenizer, text = predictor.model, predictor.shared_tokenizer, checked(text)
    if reason := predictor.reason_not_to_read(text):
        return Explanation(unexplained("\n\n".join(as_list(text)), method, reason))
    explain = partial(explain_text, model, tokenizer, text, label, windows=predictor.windows)
    if method == "relevance":
        try:
            return Explanation(explain())
        except NotConservedError as error:
            _warn_once(f"{error}, so integrated gradients take its place. They are slower.", predictor.stored.name)
    attribution = partial(integrated_gradients, tokenizer=tokenizer, steps=steps)
    return Explanation(explain(attribution, "integrated_gradients"))


def with_similar_rows(predictor: Predictor, explain: Callable[[Text], Explanation]) -> Callable[[Text], Explanation]:
    """Return `explain`, with the most similar training rows from the model's folder added to its result."""

    def explain_and_search(text: Text) -> Explanation:
        explanation, kept = explain(text), predictor.labelled_rows
        if not kept or explanation["label"] is None:
            return Explanation(explanation, similar_rows=[])
        inputs = padded_inputs(predictor.shared_tokenizer, encode_texts(predictor.shared_tokenizer, [text])[0])
        embedding = TorchBackend(predictor.model).vectors(inputs)[0]
        return Explanation(explanation, similar_rows=kept.most_similar(embedding, _SIMILAR_ROWS))

    return explain_and_search


@cache
def _warn_once(message: str, model_name: str) -> None:
    log.warning(f"{model_name}: {message}")


def check_request(predictor: Predictor, label: str | int | None, method: str, steps: int) -> None:
    """Refuse an unknown method or label, or too few steps."""
    if method not in METHODS or steps < 2:
        raise VLGBertError(f"--method must be one of {', '.join(METHODS)}, and --steps at least 2.")
    if predictor.labels and label is not None:
        try:
            find_label(predictor.model.config, label)
        except ValueError as error:
            raise VLGBertError(str(error)) from error


def explain_texts(
    model: Model,
    texts: str | Iterable[Text],
    *,
    label: str | int | None = None,
    method: str = "relevance",
    steps: int = 20,
) -> list[Explanation]:
    """Return an explanation of each text. `model` is a folder, a Hub id, or a loaded `Predictor`.

    Args:
        label: The label to explain; by default the predicted one.
        method: `"relevance"` takes one forward and one backward pass. `"integrated_gradients"` takes `steps` of each.
    """
    predictor = as_predictor(model)
    check_request(predictor, label, method, steps)
    explain = with_similar_rows(predictor, partial(explain_one, predictor, label=label, method=method, steps=steps))
    return list(map(explain, map(as_read, each_text(texts))))
