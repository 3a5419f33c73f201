"""Each probe finds a planted signal, and nothing once the labels are shuffled."""

import copy
import random

import numpy as np
import pytest
import torch
import toys
import transformers

import vlgbert
from vlgbert.probing.bigrams import Context
from vlgbert.probing.composition import CompositionTask
from vlgbert.probing.edges import EdgeProbe, EdgeTask, SpanFeatures
from vlgbert.probing.encoder import Encoder, Selection
from vlgbert.probing.fitting import split_validation
from vlgbert.probing.last_layer import LastLayer
from vlgbert.probing.measures import score
from vlgbert.probing.piqa import PiqaTask, distance_group
from vlgbert.probing.readers.judgements import Choice, RatedPair
from vlgbert.probing.readers.spans import Annotated, Target
from vlgbert.probing.similarity import SimilarityTask
from vlgbert.probing.words import ScoredWords

CPU = torch.device("cpu")
NOUNS = sum(toys.NOUNS.values(), [])
KIND_OF = {noun: kind for kind, nouns in toys.NOUNS.items() for noun in nouns}


def saved(folder, bert, config_class, **settings):
    torch.manual_seed(0)
    config = config_class(vocab_size=len(toys.VOCABULARY), max_position_embeddings=64, **settings)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    names = ["input_ids", "attention_mask"] + ["token_type_ids"] * hasattr(config, "type_vocab_size")
    transformers.AutoTokenizer.from_pretrained(bert, model_input_names=names).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def encoder(bert, tmp_path_factory):
    # Large weights, so that words mix although nothing was trained.
    folder = tmp_path_factory.mktemp("encoder")
    return Encoder(saved(folder, bert, transformers.BertConfig, initializer_range=0.1, **toys.SIZES), device="cpu")


def scores(task, encoder):
    return {name: score(measured) for name, measured in task.run(encoder, seed=0)["measures"].items()}


def edge_task(label_of, shuffled):
    sentences = []
    for tree in toys.sentences(700):
        words, at = tree["words"], len(tree["words"]) - 3
        sentences.append((words, *label_of(words, at)))
    labels = [labels for _, _, labels in sentences]
    if shuffled:
        random.Random(0).shuffle(labels)
    rows = [Annotated(words, [Target(spans, own)]) for (words, spans, _), own in zip(sentences, labels, strict=True)]
    return EdgeTask("edge", {"train": rows[:300], "test": rows[300:]}, None, None, 2, CPU)


@pytest.mark.parametrize(
    ("label_of", "chance"),
    [
        (lambda words, at: (((0, at + 1),), (KIND_OF[words[at]],)), 1 / 3),
        (lambda words, at: (((at, at + 1), (at + 1, at + 2)), (f"{KIND_OF[words[at]]} {words[at + 1]}",)), 1 / 9),
        (lambda words, at: (((at, at + 2),), ("always", KIND_OF[words[at]], words[at + 1])), 1 / 2),
    ],
    ids=["one span", "two spans", "several labels"],
)
def test_the_edge_probe(encoder, label_of, chance):
    assert scores(edge_task(label_of, shuffled=False), encoder)["edge"] > 0.95
    shuffled = edge_task(label_of, shuffled=True)
    assert scores(shuffled, encoder)["edge"] == pytest.approx(chance, abs=0.08)
    assert score(shuffled.majority()["measures"]["edge"]) == pytest.approx(chance, abs=0.06)


def test_the_majority_always_names_a_label():
    labels = [("a",), ("a",), ("b", "c"), ("d",), ("e",)]
    rows = [Annotated(["dog"], [Target(((0, 1),), own) for own in labels])]
    task = EdgeTask("edge", {"train": rows * 8, "test": rows}, None, None, 1, CPU)
    assert score(task.majority()["measures"]["edge"]) == pytest.approx(2 * 2 / (5 + 6))


def test_span_pooling_is_a_softmax_over_the_span_alone():
    torch.manual_seed(0)
    probe, states = EdgeProbe(layers=3, width=4, spans=1, labels=2).eval(), torch.randn(6, 3, 4)
    probe.mix.data = torch.tensor([0.1, 0.0, -0.2])
    values = probe.projections[0]((probe.layer_weights[:, None] * states).sum(dim=1))
    pooled = [(probe.attentions[0](values[a:b]).softmax(0) * values[a:b]).sum(0) for a, b in ((2, 5), (0, 1), (1, 6))]
    actual = probe(states, torch.tensor([[[2, 5]], [[0, 1]], [[1, 6]]]))
    assert torch.allclose(actual, probe.classifier(torch.stack(pooled)), atol=1e-5)


def test_spans_get_the_hidden_states_of_their_tokens(encoder, capsys):
    words = ["the", "shiny", "\u200b", "dog", *["old"] * 70]
    sentence = Annotated(words, [Target((span,), ("x",)) for span in ((1, 2), (3, 4), (2, 3), (72, 73))])
    states, spans = SpanFeatures(encoder, [sentence]).batch(np.array([0]), CPU)
    whole = encoder.model(**encoder.inputs(encoder.encode([" ".join(words)]))).last_hidden_state[0]
    for ((start, end),), tokens in zip(
        spans.tolist(), (slice(2, 7), slice(7, 8), slice(0, 1), slice(0, 1)), strict=True
    ):
        assert torch.allclose(states[start:end, -1].float(), whole[tokens], atol=5e-3)
    assert "2 target(s) have a span without tokens" in capsys.readouterr().err


def piqa_task(shuffled, probes=("linear", "mlp", "last_layer"), pooling="cls"):
    generator = random.Random(0)
    choices = []
    for _ in range(600):
        answer, adjective = generator.randrange(2), generator.choice(toys.ADJECTIVES)
        solutions = (f"the {adjective} dog", f"the {adjective} hammer")[:: -1 if answer else 1]
        goal = " ".join(toys.sentence(generator)["words"])
        choices.append(Choice(goal, solutions, generator.randrange(2) if shuffled else answer))
    return PiqaTask(choices[:200], choices[200:], probes, pooling, CPU)


def test_the_piqa_probes(encoder):
    assert min(scores(piqa_task(shuffled=False), encoder).values()) > 0.95
    assert list(scores(piqa_task(shuffled=True), encoder).values()) == pytest.approx([0.5] * 3, abs=0.08)
    assert scores(piqa_task(False, ["linear"], "mean"), encoder)["piqa linear"] > 0.95


def test_the_reported_answers_play_no_part_in_training(encoder):
    task = piqa_task(shuffled=True, probes=["mlp"])
    before = task.run(encoder, seed=0)["measures"]["piqa mlp"]["gained"]
    task._answers[200:] = 1 - task._answers[200:]
    assert task.run(encoder, seed=0)["measures"]["piqa mlp"]["gained"] == [1 - hit for hit in before]


def test_edit_distances_count_words():
    pairs = [("a b", "a c"), ("a b c", "c"), ("a b c d", "b c d a"), ("a b c d e", "f"), ("a", "a b c d e")]
    assert [distance_group(Choice("", pair, 0)) for pair in pairs] == ["1", "2", "2", "5+", "4"]


def test_the_validation_cut_keeps_neighbours_together():
    train, validation = split_validation(400, "task")
    assert sorted([*train, *validation]) == list(range(400)) and len(validation) == 40
    assert not set(train // 2) & set(validation // 2)


def test_composition(encoder):
    tails = [" ".join(["."] * 20 + [verb, mark]) for verb in toys.VERBS for mark in "!?,;:()-+=*"]
    contexts = [
        Context(noun, adjective, f"{f'{adjective} ' * 12}{noun} {tail}", 12 * (len(adjective) + 1))
        for noun in NOUNS[:2]
        for adjective in toys.ADJECTIVES
        for tail in tails
    ]
    planted = scores(CompositionTask(contexts), encoder)
    assert planted["composition v-measure"] > 0.95 and planted["composition linear"] > 0.95
    adjectives = random.Random(0).sample([context.adjective for context in contexts], len(contexts))
    relabelled = [context._replace(adjective=new) for context, new in zip(contexts, adjectives, strict=True)]
    shuffled = scores(CompositionTask(relabelled), encoder)
    assert shuffled["composition v-measure"] == pytest.approx(shuffled["composition v-measure by chance"], abs=0.05)
    assert shuffled["composition linear"] == pytest.approx(1 / 3, abs=0.1)


def test_word_similarity_by_layer(encoder):
    words = [*NOUNS, *toys.CHARACTERS]
    ids = torch.tensor(encoder.tokenizer(words)["input_ids"])
    state = dict(zip(words, encoder.model.embeddings(ids)[:, 1], strict=True))
    pairs = [
        RatedPair(a, b, torch.cosine_similarity(state[a], state[b], 0).item() ** 3)
        for a in words
        for b in words
        if a < b
    ]
    ratings = random.Random(0).sample([pair.rating for pair in pairs], len(pairs))
    shuffled = [pair._replace(rating=rating) for pair, rating in zip(pairs, ratings, strict=True)]
    actual = scores(SimilarityTask({"planted": pairs, "shuffled": shuffled}, ScoredWords()), encoder)
    assert actual["planted first layer"] == pytest.approx(1, abs=1e-4) and actual["planted last layer"] < 0.99
    assert actual["shuffled first layer"] == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize(
    ("config_class", "settings"),
    [
        (transformers.VisualBertConfig, {**toys.SIZES, "visual_embedding_dim": 8}),
        (transformers.DistilBertConfig, {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 64}),
        (transformers.RobertaConfig, toys.SIZES),
    ],
)
def test_other_architectures(bert, tmp_path, config_class, settings):
    other = Encoder(saved(tmp_path, bert, config_class, **settings), device="cpu")
    task = edge_task(lambda words, at: (((at, at + 1),), (KIND_OF[words[at]],)), shuffled=False)
    assert scores(task, other)["edge"] > 0.95
    assert_last_layer_runs_alone(other)


def assert_last_layer_runs_alone(encoder):
    rows = encoder.encode([("the dog", "sleeps"), ("the old red dog", "falls " * 70)])
    lengths = [len(row["input_ids"]) for row in rows]
    layers = encoder.model(**encoder.inputs(rows), output_hidden_states=True).hidden_states
    below, last = ([own[:length] for own, length in zip(states, lengths, strict=True)] for states in layers[-2:])
    for pooling, pool in {"cls": lambda own: own[0], "mean": lambda own: own.mean(dim=0)}.items():
        layer = LastLayer(encoder, pooling)
        actual = layer(rows, [own.numpy() for own in below])
        assert torch.allclose(actual, torch.stack(list(map(pool, last))), atol=1e-5)
        assert sum(p.numel() for p in layer.parameters() if p.requires_grad) == 8544  # One layer of this size.
    inputs = encoder.inputs(rows)  # The mean's layer, made last, must be right at every token.
    states, is_token = layer.model(**inputs).last_hidden_state, inputs["attention_mask"] == 1
    assert torch.allclose(states[is_token], layers[-1][is_token], atol=1e-5)


def test_the_last_layer_learns_the_same_from_the_first_token_alone(encoder):
    assert_last_layer_runs_alone(encoder)
    rows = encoder.encode([("the old dog", "sleeps")])
    whole = copy.deepcopy(encoder.model).requires_grad_(True)
    output = whole(**encoder.inputs(rows), output_hidden_states=True)
    output.last_hidden_state[0, 0, 3].backward()
    layer, tokens_fed_forward = LastLayer(encoder, "cls"), []
    own = layer.model.encoder.layer[0]
    own.intermediate.register_forward_hook(lambda _, given, states: tokens_fed_forward.append(states.shape[1]))
    layer(rows, [output.hidden_states[-2][0].detach().numpy()])[0, 3].backward()
    assert tokens_fed_forward == [1]
    for actual, expected in zip(own.parameters(), whole.encoder.layer[-1].parameters(), strict=True):
        assert torch.allclose(actual.grad, expected.grad, atol=1e-5)


def test_selections_share_one_pass_of_the_encoder(encoder, tmp_path):
    fresh, passes = Encoder(encoder.name, device="cpu", cache_dir=tmp_path), []
    rows = fresh.encode(["the dog sleeps", "the old red hammer falls"])
    wanted = Selection([[0], [0]], layer=-1, pooled=True), Selection([[1], [1, 2]], layer=-2)
    fresh.model.register_forward_hook(lambda _, given, output: passes.append(output.hidden_states))
    top, below = fresh.select(rows, *wanted)
    fresh.select(rows, wanted[1])
    assert len(passes) == 1
    layers = fresh.model(**fresh.inputs(rows), output_hidden_states=True).hidden_states
    assert np.allclose(top[:, 0], layers[-1][:, 0], atol=1e-5)
    assert np.allclose(below[:, 0], layers[-2][[0, 1, 1], [1, 1, 2]], atol=5e-3)


def test_layers_that_share_weights_are_refused_by_name(bert, tmp_path):
    albert = Encoder(saved(tmp_path, bert, transformers.AlbertConfig, embedding_size=8, **toys.SIZES), device="cpu")
    with pytest.raises(vlgbert.VLGBertError, match="--piqa_probes linear mlp"):
        LastLayer(albert, "cls")
