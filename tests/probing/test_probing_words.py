"""The probes of single words, on data whose answer is planted."""

import json

import numpy as np
import pytest
import toys
from scipy import stats
from sklearn.metrics import average_precision_score

import vlgbert
from vlgbert.cli.main import main
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.measures import add_holm_correction, paired_difference, score
from vlgbert.probing.norms import average_precisions, rank_correlations
from vlgbert.probing.readers.norm_files import read_attributes, read_properties, read_things
from vlgbert.probing.words import HALVES, ScoredWords, correlation, word_vectors

KINDS = ("dog", "banana", "truck")
WORDS = [f"{kind} {kind} {kind} {letter}" for kind in KINDS for letter in toys.CHARACTERS[:20]]


def one_hot(word):
    return [int(word.startswith(kind)) for kind in KINDS]


@pytest.fixture
def data(tmp_path):
    (tmp_path / "things").mkdir()
    things = [(word, f"id{n}", word.split()[0]) for n, word in enumerate(WORDS)]
    things += [("bat", "bat1", "dog"), ("bat", "bat2", "truck"), ("dog truck", "both", "dog, truck")]
    toys.write_csv(tmp_path / "things/concepts.csv", things, ("word", "unique_id", "category"))
    dimensions = [(key, *(0.01 + own for own in one_hot(word))) for word, key, _ in things]
    toys.write_csv(tmp_path / "things/spose.csv", dimensions, ("unique_id", "a", "b", "c"))
    kinds = ("visual perceptual", "functional", "taxonomic")
    features = [(word.replace(" ", "_"), f"{kind} {word.split()[0]}", kind) for word in WORDS for kind in kinds]
    toys.write_csv(tmp_path / "cslb.csv", features, ("concept", "feature", "feature_type"))
    colours = [(word, "train", *np.roll([9, 3, 0], one_hot(word).index(1))) for word in WORDS]
    toys.write_csv(tmp_path / "coda.csv", colours, ("object", "split", "red", "green", "blue"))
    return tmp_path


def test_the_tasks_find_what_was_planted(bert, data, capsys):
    tasks = [f"things={data / 'things'}", f"cslb={data / 'cslb.csv'}", f"coda={data / 'coda.csv'}"]
    flags = ["--baselines", "majority", "--seeds", "0", "--word_half", "reported", "--output_dir", str(data / "out")]
    assert main(["probe", "--model_name_or_path", f"a={bert}", "--tasks", *tasks, *flags]) == 0
    assert "left out 2 things that share their name" in capsys.readouterr().err
    results = json.loads((data / "out/results.json").read_text())
    names = ["things similarity", "things sorting", "cslb visual properties", "cslb non-visual properties", "coda"]
    assert list(results["scores"]) == names and results["data"]["things"]["sorted"] == 60
    assert all(
        own["a"]["mean"] > 0.85 and own.get("majority", {"mean": 0})["mean"] < 0.75
        for own in results["scores"].values()
    )


def test_halves_split_the_words_and_the_table_s_are_set_apart():
    (_, tuning), (_, reported) = (next(ScoredWords(half).groups("x", WORDS)) for half in HALVES)
    assert (tuning ^ reported).all()
    groups = dict(ScoredWords("reported", frozenset(WORDS[:20])).groups("x", WORDS))
    assert groups["x, outside the table"].tolist() == [False] * 20 + reported[20:].tolist()


def test_pooled_similarity_is_spearman_s_over_one_half(bert, table_folder, tmp_path):
    generator = np.random.default_rng(0)
    words = sorted([*sum(toys.NOUNS.values(), []), *toys.VERBS, *toys.ADJECTIVES, *(f"q{n}" for n in range(20))])
    pairs = [(a, b, generator.random()) for a in words for b in words if a < b]
    (tmp_path / "set.txt").write_text("\n".join(" ".join(map(str, pair)) for pair in pairs))
    options = {"seeds": [0], "baselines": [], "word_half": "tuning", "table": table_folder}
    scores = vlgbert.probe({"a": bert}, {"similarity": tmp_path / "set.txt"}, tmp_path / "out", **options)["scores"]
    vectors, table = (
        dict(zip(words, word_vectors(Encoder(bert), words), strict=True)),
        vlgbert.LookupTable.load(table_folder),
    )
    for name, left_out in (("set pooled", ()), ("set pooled, outside the table", table)):
        kept = {word for word in words if ScoredWords("tuning").has(word) and word not in left_out}
        own = [(vectors[a] @ vectors[b], rating) for a, b, rating in pairs if {a, b} <= kept]
        assert scores[name]["a"]["mean"] == pytest.approx(stats.spearmanr(own).statistic, abs=1e-3)


def test_intervals_over_pairs_allow_for_their_shared_words():
    """Two equally good models should differ significantly about once in twenty."""
    generator, pairs = np.random.default_rng(0), np.array(np.triu_indices(60, 1))
    findings = []
    for _ in range(200):
        truth = generator.normal(size=(60, 2))
        rated, *models = (
            (truth + noise * generator.normal(size=(60, 2)))[pairs].prod(axis=0).sum(axis=1) for noise in (0, 1, 1)
        )
        first, second = (correlation(pairs, own, rated) for own in models)
        findings.append(paired_difference([first], [second])["p"] < 0.05)
    assert score(first) == pytest.approx(np.corrcoef(models[0], rated)[0, 1], abs=1e-5)
    assert 0.005 <= np.mean(findings) <= 0.1


def test_scores_of_profiles_match_the_libraries():
    generator = np.random.default_rng(0)
    predicted, true = generator.random((6, 9)), generator.permuted(np.tile([1, 1, 1] + [0] * 6, (6, 1)), axis=1)
    assert average_precisions(predicted, true) == pytest.approx(list(map(average_precision_score, true, predicted)))
    assert rank_correlations(predicted, true) == pytest.approx(
        [own.statistic for own in map(stats.spearmanr, predicted, true)]
    )


def test_holm_s_correction_by_hand():
    differences = [{"p": p} for p in (0.04, 0.01, 0.03, 0.6)]
    add_holm_correction(differences)
    assert [own["corrected_p"] for own in differences] == pytest.approx([0.09, 0.04, 0.09, 0.6])


@pytest.mark.parametrize(
    ("read", "file", "old", "new", "message"),
    [
        (read_attributes, "coda.csv", "train,9", "train,many", "row .*expected a number, not 'many'"),
        (read_attributes, "coda.csv", "dog dog dog b", "dog dog dog a", "earlier row"),
        (read_attributes, "coda.csv", "object", "thing", "no table has the columns object"),
        (read_properties, "cslb.csv", "visual perceptual\n", "functional\n", "visual properties.*describes 0"),
        (read_things, "things/spose.csv", "id7,", "other,", "no row for 'id7'"),
    ],
)
def test_a_faulty_file_is_named(data, read, file, old, new, message):
    (data / file).write_text((data / file).read_text().replace(old, new))
    with pytest.raises(vlgbert.VLGBertError, match=message):
        read(data / file.split("/")[0])


def test_the_published_files_read(public_data):
    lexical = public_data / "lexical"
    things = read_things(lexical / "things")
    assert things.profiles.values.shape[1] == 66 and len(set(things.categories.values())) == 20
    assert "sweet potato" in read_properties(lexical / "cslb.csv")["visual properties"].words
    assert read_attributes(lexical / "coda.csv")["coda"].values.shape == (521, 11)
    assert list(read_attributes(lexical / "vicomte")) == ["color", "material", "shape"]
