"""The paper's equations against values worked by hand."""

import copy
import math

import numpy as np
import pytest
import torch
import toys
from transformers import TrainingArguments

import vlgbert
from vlgbert.grounding.vectors import hierarchy_penalty, regularise
from vlgbert.grounding.wordnet import load_wordnet
from vlgbert.heads_vlgbert import VLGBertSyntaxHead
from vlgbert.pretraining.terms.lagrangian import augmented_lagrangian, updated_multipliers
from vlgbert.training.terms import IGNORED

# Two words and a padding slot. Word 1 hangs from word 2, which is the root.
A = torch.tensor([[[0.2, 0.3, 0.5, 0], [0.6, 0.1, 0.3, 0], [0.9, 0.05, 0.05, 0]]])
HEADS = torch.tensor([[2, 0, IGNORED]])
LAMBDA = torch.tensor([1.0, 2.0, -1.0, 7.0, 7.0])
# A - M = [[0.2, 0.3, -0.5], [-0.4, 0.1, 0.3]]: squares sum to 0.64, columns to (-0.2, 0.4, -0.2).


@pytest.mark.parametrize(("up", "down", "expected"), [(3, 1, 0.03), (1, 1, 0.01), (1, 2, 0), (1, 5, 0), (2, 0, 0.03)])
def test_equation_1(up, down, expected):
    assert hierarchy_penalty(up, down, strength=0.01, margin=1) == pytest.approx(expected)


def test_equation_1_pulls_each_vector_towards_its_hypernyms():
    chain = [load_wordnet().synset(name) for name in ("carnivore.n.01", "canine.n.02", "dog.n.01", "poodle.n.01")]
    vectors = regularise(np.array([[0.0], [10.0], [20.0], [40.0]]), chain, strength=0.1, margin=1)
    canine = 10 + (0.1 * -10 + 0 * -10) / 2  # One hypernym at 1; hyponyms at 1 and 2.
    dog = 20 + (0.1 * -10 + 0.2 * -20) / 2  # Hypernyms at 1 and 2; one hyponym at 1.
    poodle = 40 + (0.2 * -20 + 0.3 * -30 + 0.4 * -40) / 3  # No hyponym, so that distance is 0.
    assert vectors[:, 0] == pytest.approx([0, canine, dog, poodle])


def test_equation_2_cuts_w_to_the_words_and_masks_padding():
    config = vlgbert.VLGBertConfig(
        hidden_size=2, num_attention_heads=1, max_position_embeddings=5, syntax_head="positional"
    )
    head = VLGBertSyntaxHead(config).eval()
    w = torch.tensor([[1, 2, 5, 99, 99], [6, 1, 3, 99, 99]]).log()
    head.arcs.columns.weight.data = w.T
    # [CLS], word 1, its second token, word 2.
    states = torch.tensor([[[9.0, 9], [1, 0], [9, 9], [0, 1]]])
    logits, _ = head(states, torch.tensor([[1, 3, 0]]))
    assert logits.softmax(-1)[0, :2].detach().numpy() == pytest.approx(
        np.array([[1 / 8, 2 / 8, 5 / 8, 0], [0.6, 0.1, 0.3, 0]])
    )


def test_equation_2_over_tokens_takes_the_columns_of_each_word_s_first_token():
    sizes = {"hidden_size": 2, "num_attention_heads": 1, "max_position_embeddings": 5}
    head = VLGBertSyntaxHead(vlgbert.VLGBertConfig(**sizes, syntax_head="tokenwise")).eval()
    head.arcs.columns.weight.data = torch.tensor([[1, 2, 99, 5, 99], [6, 1, 99, 3, 99]]).log().T
    logits, _ = head(torch.tensor([[[9.0, 9], [1, 0], [9, 9], [0, 1]]]), torch.tensor([[1, 3]]))
    assert logits.softmax(-1)[0].detach().numpy() == pytest.approx(np.array([[1 / 8, 2 / 8, 5 / 8], [0.6, 0.1, 0.3]]))


@pytest.mark.parametrize(
    ("task_loss", "task"), [("frobenius", 0.32), ("cross_entropy", -math.log(0.5) - math.log(0.6))]
)
def test_equation_4(task_loss, task):
    terms = augmented_lagrangian(A.log(), HEADS, LAMBDA, mu=0.5, task_loss=task_loss)
    assert terms.task.item() == pytest.approx(task)
    assert terms.violation.item() == pytest.approx(0.64)
    assert terms.total.item() == pytest.approx(task + (-0.2 + 0.8 + 0.2) + 0.25 * 0.64)


def test_equation_8_and_its_bound():
    sums = augmented_lagrangian(A.log(), HEADS, LAMBDA, 0.5, "frobenius").column_sums
    assert updated_multipliers(LAMBDA, sums, torch.tensor(2), 0.5, 10).tolist() == pytest.approx(
        [0.95, 2.1, -1.05, 7, 7]
    )
    assert updated_multipliers(LAMBDA, sums, torch.tensor(2), 0.5, 1).tolist() == pytest.approx([0.95, 1, -1, 1, 1])


def test_the_loss_is_fp32_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        terms = augmented_lagrangian(A.log().bfloat16(), HEADS, LAMBDA, 0.5, "frobenius")
    assert terms.total.dtype == terms.column_sums.dtype == torch.float32


def test_mu_grows_to_its_cap():
    objective = vlgbert.Objective(mu=0.5, mu_growth=2, mu_max=3)
    assert [objective.mu_at(step) for step in (0, 1, 2, 3, 10**9)] == pytest.approx([0.5, 1, 2, 3, 3])


def test_the_trainer_takes_the_steps_that_the_equations_give(bert, tmp_path):
    trees = toys.sentences(3)
    tokenizer = vlgbert.VLGBertTokenizer.from_pretrained(bert)
    model = vlgbert.VLGBertForSyntaxPrediction.from_pretrained(
        bert, syntax_head="positional", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0
    )
    by_hand, multipliers = copy.deepcopy(model), torch.zeros(64)
    words = sum(len(tree["words"]) for tree in trees)
    for _ in range(2):
        loss, sums = 0, torch.zeros(64)
        for tree in trees:
            encoding = tokenizer(tree["words"], is_split_into_words=True, return_tensors="pt")
            first = [encoding.word_to_tokens(word).start for word in range(len(tree["words"]))]
            h = by_hand.bert(**encoding).last_hidden_state[0, first]
            a = (h @ by_hand.syntax.arcs.columns.weight.T[:, : len(h) + 1]).softmax(-1)
            g = a - torch.eye(len(h) + 1)[tree["heads"]]
            loss += g.square().sum() / 2 + multipliers[: len(h) + 1] @ g.sum(0) + 1 / 2 * g.square().sum()
            sums[: len(h) + 1] += g.sum(0).detach()
        (loss / words).backward()
        torch.optim.SGD(by_hand.parameters(), lr=0.1).step()
        by_hand.zero_grad()
        multipliers = multipliers + sums / words

    plain_sgd = {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    args = TrainingArguments(
        tmp_path, max_steps=2, per_device_train_batch_size=3, logging_steps=1, use_cpu=True, **plain_sgd
    )
    objective = vlgbert.Objective(task_loss="frobenius", mu=1, sentences_per_input=1, max_seq_length=64)
    trainer = vlgbert.AugmentedLagrangianTrainer(
        model, args, train_dataset=trees, processing_class=tokenizer, objective=objective
    )
    trainer.train()
    assert multipliers.norm() > 0.1
    torch.testing.assert_close(trainer.multipliers, multipliers)
    torch.testing.assert_close(model.state_dict(), by_hand.state_dict())
    logged = trainer.state.log_history[1]
    assert logged["loss"] == pytest.approx(loss.item() / words, rel=1e-4)
    assert logged["task_loss"] == pytest.approx(logged["violation"] / 2)
    assert logged["multiplier_norm"] == pytest.approx(multipliers.norm().item(), rel=1e-4)
    assert 0 <= logged["uas"] <= 1
