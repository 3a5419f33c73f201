"""Tags, lemmas, learned sentence ends and range rows, and their scores beside the official scorer's."""

import io
import json
import random
import re
from itertools import islice

import numpy as np
import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st
from udtools import Validator, udeval

import vlgbert
from vlgbert.corpora.formats.treebanks import block_from_text, format_block, read_blocks, read_treebank
from vlgbert.reading_vlgbert import cut_windows
from vlgbert.segmentation_vlgbert import sentences_at, split_tokens
from vlgbert.syntax.conll2018 import MEASURES, Conll2018Scorer, read_passages
from vlgbert.syntax.inventory import word_splits
from vlgbert.tags_vlgbert import PLAIN_SCRIPTS, Tagset, apply_script, edit_script

TAGS = {"det": "DET", "amod": "ADJ", "nsubj": "NOUN", "root": "VERB", "punct": "PUNCT", "case": "ADP", "obl": "NOUN"}
TEXT = "the old dog sleeps du lemon the cat waits. the bird falls."
SPELLINGS = st.text("abAßİé-_ ", min_size=1, max_size=8)


def tagged_treebank(count, seed):
    """Half the sentences have no stop, and some end in "du NOUN", which is "de the NOUN"."""
    generator, text = random.Random(seed), ""
    for tree in toys.sentences(count, seed):
        *rows, stop = zip(*tree.values(), strict=True)
        verb = len(rows)
        if generator.random() < 0.4:
            rows += [("de", verb + 3, "case"), ("the", verb + 3, "det"), ("lemon", verb, "obl")]
        for number, (word, head, relation) in enumerate(rows + [stop] * generator.randrange(2), start=1):
            text += (f"{number}-{number + 1}\tdu" + "\t_" * 8 + "\n") * (word == "de")
            lemma, feats = (word[:-1], "Number=Sing|Person=3") if relation == "root" else (word, "_")
            text += f"{number}\t{word}\t{lemma}\t{TAGS[relation]}\t{relation[0]}\t{feats}\t{head}\t{relation}\t_\t_\n"
        text += "\n"
    return text


@pytest.fixture(scope="module")
def tagger(pretraining, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    for name, count, seed in (("train", 300, 0), ("test", 20, 1)):
        (folder / f"{name}.conllu").write_text(tagged_treebank(count, seed))
    settings = {"train_file": str(folder / "train.conllu"), "validation_file": None, "head_learning_rate": 1e-2}
    vlgbert.pretrain(folder / "model", **pretraining | settings, distillation_weight=0, num_train_epochs=12)
    return folder / "model"


def official(gold, parsed):
    scores = udeval.evaluate(*(udeval.load_conllu(io.StringIO(text), "-", {}) for text in (gold, parsed)))
    return {name.lower(): score.f1 for name, score in scores.items() if name.lower() in MEASURES}


@pytest.mark.parametrize(
    ("form", "lemma", "script"),
    [("Dogs", "dog", "lower|||s|"), ("tried", "try", "lower|||ied|y"), ("gemaak", "maak", "lower|ge|||")],
)
def test_edit_scripts(form, lemma, script):
    assert edit_script(form, lemma) == script.replace("|", "\t")


@given(SPELLINGS, SPELLINGS)
def test_a_word_s_own_script_is_open_to_it_and_gives_its_lemma(form, lemma):
    script = edit_script(form, lemma)
    assert apply_script(form, script) == lemma
    assert np.isfinite(Tagset({"lemmas": [script]}).priors([form])).all()


@given(SPELLINGS, st.lists(st.tuples(st.text("ab", max_size=2), st.text("ab", max_size=2)), max_size=12))
def test_the_open_scripts_are_those_whose_ends_the_word_has_without_overlap(form, ends):
    tagset = Tagset({"lemmas": [f"lower\t{prefix}\tx\t{suffix}\ty" for prefix, suffix in ends]})
    fits = [bool(re.fullmatch(f"{prefix}.*{suffix}", form.lower())) for prefix, suffix in ends]
    assert np.isfinite(tagset.priors([form])[0]).tolist() == fits


def test_a_script_that_does_not_fit_is_never_chosen():
    tagset = Tagset({"lemmas": [*PLAIN_SCRIPTS, edit_script("tried", "try")]})
    assert tagset.read(["cried", "Ran"], np.array([[1, 0, 99]] * 2)) == {"lemmas": ["cry", "ran"]}


def test_an_irregular_word_s_script_fits_no_other_word():
    irregular = [edit_script(*pair) for pair in (("are", "be"), ("is", "be"), ("saw", "see"))]
    words = ["Are", "is", "saw", "arrive", "this", "draw"]
    lemmas = Tagset({"lemmas": [*PLAIN_SCRIPTS, *irregular]}).read(words, np.array([[1, 0, 99, 99, 99]] * 6))["lemmas"]
    assert lemmas == ["be", "be", "see", "arrive", "this", "draw"]


@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), max_size=40))
def test_each_word_is_owned_by_one_window_that_fits_and_sees_the_next_word(words):
    lengths, stops = [length for length, _ in words], [stop for _, stop in words]
    windows = list(cut_windows(lengths, stops, 16))
    assert [at for _, kept in windows for at in range(len(words))[kept]] == list(range(len(words)))
    for read, kept in windows:
        assert read.start <= kept.start < kept.stop and min(kept.stop + 1, len(words)) <= read.stop
        assert sum(lengths[read]) <= 16


def test_windows_end_at_stops_and_grow_to_hold_a_long_sentence():
    stops = [at in (20, 40, 60, 160) for at in range(200)]
    assert [kept.stop for _, kept in cut_windows([1] * 200, stops, 510)] == [40, 60, 160, 200]


@pytest.mark.parametrize(
    ("text", "starts", "expected"),
    [
        ("It held.[4] We left.", ["["], ["It held . [ 4 ]", "We left ."]),
        ("We chose plan B. Then it rained.", ["Then"], ["We chose plan B .", "Then it rained ."]),
        ("« Come in. » We went.", ["»"], ["« Come in . »", "We went ."]),
        ("a well-kept lawn", [], ["a well - kept lawn"]),
    ],
)
def test_a_start_moves_past_what_clings_to_the_sentence_before(text, starts, expected):
    tokens = split_tokens(text)
    sentences = sentences_at(text, tokens, [token.words[0] in starts for token in tokens])
    assert [" ".join(word for token in sentence for word in token.words) for sentence in sentences] == expected


def test_a_corpus_teaches_the_spellings_that_it_mostly_splits_otherwise():
    def seen(times, *words, **others):
        return [{"words": words, **others}] * times

    contracted = seen(3, "de", "le", multiwords=[["Du", "de", "le"]]) + seen(
        3, "it", "s", multiwords=[["its", "it", "s"]]
    )
    splits = word_splits(contracted + seen(4, "its") + seen(3, "'n") + seen(2, "o'-o"))
    assert splits == {"du": ["de", "le"], "'n": ["'n"]}
    assert [token.words for token in split_tokens("Du 'n its", splits)] == [["De", "le"], ["'n"], ["its"]]


@pytest.mark.parametrize(
    ("lone_hyphens", "expected"),
    [(2, "ses-en-sestig regs- - en 3 - 4 a -- b"), (3, "ses - en - sestig regs - - en 3 - 4 a -- b")],
)
def test_a_corpus_that_keeps_compounds_whole_teaches_that_for_unseen_ones(lone_hyphens, expected):
    splits = word_splits([{"words": ["swart-wit", "IP-adres", "nie-rassige", *"-" * lone_hyphens]}])
    tokens = split_tokens("ses-en-sestig regs- - en 3-4 a--b", splits)
    assert [word for token in tokens for word in token.words] == expected.split()


def test_raw_text_gets_sentences_without_stops_tags_lemmas_and_range_rows(tagger, tmp_path):
    (tmp_path / "a.txt").write_text(TEXT)
    vlgbert.parse(tagger, tmp_path / "a.txt", output_file=tmp_path / "a.conllu")
    first, second, third = read_treebank(tmp_path / "a.conllu")
    assert first["lemmas"] == ["the", "old", "dog", "sleep", "de", "the", "lemon"]
    assert first["multiwords"] == [["du", "de", "the"]]
    assert (second["upos"], second["xpos"]) == (["DET", "NOUN", "VERB", "PUNCT"], list("dnrp"))
    assert third["feats"] == ["_", "_", "Number=Sing|Person=3", "_"]
    state = Validator(lang="ud", level=2, output=None).validate_files([str(tmp_path / "a.conllu")])
    assert state.passed(), list(map(str, state.error_tracker))


def test_a_given_column_stays_and_blank_ones_are_filled(tagger, tmp_path):
    (tmp_path / "a.conllu").write_text(
        "1\tthe\tA\t_\t_\t_\t_\t_\n2\tdog\tB\t_\t_\t_\t_\t_\n3\twaits\t_\t_\t_\t_\t_\t_\n"
    )
    vlgbert.parse(tagger, tmp_path / "a.conllu", output_file=tmp_path / "b.conllu")
    (parsed,) = read_treebank(tmp_path / "b.conllu")
    assert (parsed["lemmas"], parsed["upos"]) == (["A", "B", "_"], ["DET", "NOUN", "VERB"])


def test_a_parse_becomes_a_spacy_doc(tagger):
    doc = vlgbert.to_doc(vlgbert.Predictor(tagger).parse("the cat waits. the bird falls.")[0])
    assert [sentence.text for sentence in doc.sents] == ["the cat waits.", "the bird falls."]
    bird, falls = doc[5:7]
    assert (bird.head, bird.dep_, bird.pos_) == (falls, "nsubj", "NOUN")
    assert (falls.lemma_, falls.dep_, falls.morph.get("Person")) == ("fall", "ROOT", ["3"])
    assert not len(vlgbert.to_doc([]))


def test_an_export_parses_as_its_source_does(tagger, tmp_path):
    toys.run("-m", "vlgbert.cli", "export", tagger, "--output_dir", tmp_path / "export")
    source, export = (vlgbert.Predictor(model).parse(TEXT)[0] for model in (tagger, tmp_path / "export"))
    assert [{**tree, "confidences": None} for tree in export] == [{**tree, "confidences": None} for tree in source]


def test_evaluate_gives_the_official_scores_of_what_parse_writes(tagger, tmp_path, capsys):
    gold = tagger.parent / "test.conllu"
    gold.write_text(gold.read_text().replace("\tbig\tbig\tADJ", "\tbig\tlarge\tNOUN").replace("\tobl\t", "\tobj\t"))
    (tmp_path / "a.txt").write_text("\n".join(text for text, _ in read_passages(gold)))
    vlgbert.parse(tagger, tmp_path / "a.txt")
    expected = official(gold.read_text(), capsys.readouterr().out)
    scores = vlgbert.evaluate(tagger, gold)
    assert {name: scores[name] for name in MEASURES} == pytest.approx(expected) and 0.5 < scores["las"] < 1
    assert scores["gold_words"]["words"] == 1


def test_every_measure_is_the_official_scorer_s_on_a_careless_parse_of_ewt(public_data):
    path, generator, tally = public_data / "ud_ewt/dev.conllu", random.Random(0), Conll2018Scorer()
    written, count = "", 0
    for text, gold in islice(read_passages(path), 150):
        tokens, parsed = split_tokens(text, {"its": ["it", "s"], "don't": ["don't"], "the": ["th", "a"]}), []
        known = {span: (gold_tree, at) for gold_tree in gold for at, span in enumerate(gold_tree["offsets"])}
        for sentence in sentences_at(text, tokens, [token.words[0].istitle() for token in tokens]):
            words, spans = (sum((getattr(token, name) for token in sentence), []) for name in ("words", "offsets"))
            predicted = {"words": words, "offsets": spans, "heads": list(range(2, len(words) + 1)) + [0]}
            for name in ("relations", "upos", "xpos", "feats", "lemmas"):
                sources = [
                    known.get(span, (gold[0], 0)) if generator.random() < 0.9 else (gold[0], 0) for span in spans
                ]
                predicted[name] = [gold_tree.get(name, "_" * 999)[at] for gold_tree, at in sources]
            firsts = np.cumsum([1, *(len(token.words) for token in sentence)]).tolist()
            predicted["multiword_tokens"] = [
                {"text": text[slice(*token.span)], "first": first, "last": first + len(token.words) - 1}
                for token, first in zip(sentence, firsts, strict=False)
                if len(token.words) > 1
            ]
            parsed.append(predicted)
            written += format_block(block_from_text(text, predicted, iter(["1"])), predicted, None)
        tally.add(gold, parsed)
        count += len(gold)
    blocks = islice(read_blocks(path), count)
    treebank = "".join("".join("\t".join(row) + "\n" for _, row in block.rows) + "\n" for block in blocks)
    assert tally.scores == pytest.approx(official(treebank, written))
    assert all(0 < score < 1 for score in tally.scores.values())


def test_spacy_s_tags_are_prepared_and_join_a_corpus_without_any(tmp_path):
    (tmp_path / "a.txt").write_text("The dogs barked.")
    vlgbert.prepare(tmp_path / "new", train_file=tmp_path / "a.txt")
    (tmp_path / "b.conllu").write_text("# scheme = clearnlp\n" + toys.conllu(toys.sentences(1)))
    vlgbert.prepare(tmp_path / "bare", train_file=tmp_path / "b.conllu")
    bare, new = vlgbert.Corpus.load(tmp_path / "bare", tmp_path / "new").sentences
    assert (bare["lemmas"], new["lemmas"]) == (None, ["the", "dog", "bark", "."])


def test_other_languages_go_without_the_english_table_and_trees(pretraining, tmp_path, capsys):
    german = "Der alte Hund schläft unter dem Tisch, während die Kinder draußen im Garten spielen.\n"
    (tmp_path / "a.txt").write_text(german * 8, encoding="utf-8")
    settings = {"train_file": str(tmp_path / "a.txt"), "validation_file": None, "grounding": None, "max_steps": 1}
    vlgbert.pretrain(tmp_path / "model", **pretraining | settings)
    told, config = capsys.readouterr().err, json.loads((tmp_path / "model/config.json").read_text())
    assert "'de'" in told and "table is left out" in told and "trees are left out" in told
    assert not config["syntax_head"] and config["masked_word_head"] and not config["extra_heads"]
    assert "language: de" in (tmp_path / "model/README.md").read_text()
