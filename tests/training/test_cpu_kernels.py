from types import SimpleNamespace

import pytest
import torch
import toys

import vlgbert
from vlgbert.hub.loading import load_model
from vlgbert.inference.packing import plan_packing
from vlgbert.training.cpu_kernels import cpu_kernels

ON_CPU = SimpleNamespace(device=torch.device("cpu"), torch_compile=False, world_size=1)


@pytest.mark.parametrize("long_rows", [True, False, None], ids=["long rows", "short rows", "no packing"])
def test_logits_and_gradients_stay_the_same(classifier, predictor, long_rows):
    model = vlgbert.VLGBertForSequenceClassification.from_pretrained(classifier).eval()
    batch = dict(predictor.tokenizer([text for text, _ in toys.labelled_rows(250)], padding=True, return_tensors="pt"))
    lengths = batch["attention_mask"].sum(dim=1).tolist()
    packing = None if long_rows is None else torch.from_numpy(plan_packing(lengths, max(lengths), long_rows, 32))

    def logits_and_gradient(**extra):
        model.zero_grad()
        for _ in range(2):  # Gradients must still accumulate.
            (logits := model(**batch, **extra).logits).square().mean().backward()
        return logits, model.get_input_embeddings().weight.grad.clone()

    expected = logits_and_gradient()
    with cpu_kernels(model, ON_CPU):
        assert model.config._attn_implementation != "sdpa"
        for _ in range(2):  # The second step must not find the first one's gradient.
            torch.testing.assert_close(logits_and_gradient(packing=packing), expected, atol=1e-4, rtol=1e-3)
    assert model.config._attn_implementation == "sdpa" and type(model.dropout) is torch.nn.Dropout


def test_dropout_keeps_its_rate_its_mean_and_its_seed(bert):
    model, ones = vlgbert.VLGBertModel.from_pretrained(bert).train(), torch.ones(1001, 333)
    own = model.embeddings.dropout
    with cpu_kernels(model, ON_CPU):
        dropout = model.embeddings.dropout
        assert dropout is not own and type(own) is torch.nn.Dropout
        torch.manual_seed(0)
        first, second = dropout(ones), dropout(ones)
        torch.manual_seed(0)
        assert torch.equal(dropout(ones), first) and torch.equal(dropout.eval()(ones), ones)
    is_dropped = (first == 0).flatten().float()
    assert [is_dropped[lot::4].mean().item() for lot in range(4)] == pytest.approx([0.1] * 4, abs=0.005)
    assert (is_dropped[1:] * is_dropped[:-1]).mean().item() == pytest.approx(0.01, abs=0.001)
    assert first.mean().item() == pytest.approx(1, abs=0.005) and not torch.equal(first, second)


def test_models_load_without_kernels_from_the_hub(bert):
    """On a GPU they are fetched at the first forward pass, which fails on a machine without a network."""
    assert not load_model(vlgbert.VLGBertModel, bert)[0].use_kernels
