import json
from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import toys
from scipy import sparse
from transformers import BertTokenizer

import vlgbert
from vlgbert.cli.main import main
from vlgbert.corpora.formats.treebanks import read_treebank
from vlgbert.grounding.blending import blended_vectors
from vlgbert.grounding.definitions import DefinitionEncoder
from vlgbert.grounding.embeddings import apply_grounding, embeddings_from_pretrained, extend_tokenizer
from vlgbert.grounding.ground import build_table, find_words, vision_source
from vlgbert.grounding.sources import ClassVectors, Control
from vlgbert.grounding.table import unit
from vlgbert.grounding.vectors import ClassWeighting, Paths
from vlgbert.grounding.wordnet import load_wordnet
from vlgbert.hub.loading import load_vlgbert_tokenizer


def entry(table, word):
    return table.entries[table.row(word)]


def test_the_right_words_are_grounded(table):
    assert all(word in table for word in ["dog", "cat", "banana", "guitar", "truck", "apple", "bird", "axolotl"])
    misleading = "or first well still saw felt john mike martin freedom can will in"
    assert not [word for word in misleading.split() if word in table]
    assert [entry(table, word)["synset"] for word in ("mouse", "crane", "turtle")] == [
        "mouse.n.01",
        "crane.n.04",
        "turtle.n.02",
    ]


def test_each_word_of_the_paper_s_table_is_traceable(vit, bert, tmp_path):
    table = vlgbert.ground(tmp_path, vision_model=vit, tokenizer_name=bert, text_model="none", max_words=1500)
    assert [entry(table, "axolotl")[name] for name in ("relation", "hops")] == ["synonym", 0]
    assert [entry(table, "guitar")[name] for name in ("relation", "hops")] == ["hypernym", 1]
    assert set(entry(table, "guitar")["imagenet_ids"][:2]) == {"n02676566", "n03272010"}
    classes = ClassVectors.of(vision_source(vit))
    sources = classes.vectors[
        [classes.imagenet_ids.index(source) for source in entry(table, "axolotl")["imagenet_ids"]]
    ]
    weights = np.linalg.lstsq(sources.T, table.raw[table.row("axolotl")])[0]
    assert weights.sum() == pytest.approx(1, abs=1e-4) and (weights > 0).all() and weights.argmax() == 0


def test_siblings_and_senses_have_vectors_of_their_own(table):
    senses = {row["synset"] for row in table.entries}
    assert len({table.sense_vector(sense).tobytes() for sense in senses}) > 0.9 * len(senses)
    assert table.sense_vector("bat.n.01") @ table.sense_vector("bat.n.05") < 0.9
    shown = [rival["sense"] for rivals in table.rivals.values() for rival in rivals if isinstance(rival["sense"], dict)]
    assert {concept["synset"] for concept in shown} <= senses | set(table.other_senses)
    assert all(example["word"] in example["text"] for example in table.examples) and len(table.examples) > 1000
    with pytest.raises(vlgbert.VLGBertError, match="not a physical sense"):
        table.sense_vector("bug.n.02")


def test_a_definition_lands_where_the_classes_definitions_point():
    generator = np.random.default_rng(0)
    definitions, truth = generator.normal(size=(4300, 5)), np.linalg.qr(generator.normal(size=(8, 5)))[0].T
    # The first 4,000 senses are classes. The others have no path to any class, so only their definitions count.
    own_classes = np.where(np.arange(4300) < 4000, np.arange(4300), -1)
    no_paths = sparse.eye_array(4300).tocsr(), sparse.csr_array((4300, 1)), sparse.csr_array((1, 4000))
    paths = Paths(*no_paths, np.zeros(4300, int), (own_classes >= 0).astype(float), own_classes)
    blended = blended_vectors(paths, unit(definitions[:4000] @ truth), definitions)[4000:]
    assert (blended * unit(definitions[4000:] @ truth)).sum(axis=1).min() > 0.9


@dataclass
class Given:
    by_id: dict
    name, latent = "given", "given vector"

    def vectors(self):
        return self.by_id


def test_any_source_makes_a_small_table_in_which_a_word_has_its_own_class(bert, tmp_path):
    names = ["android.n.01", "automaton.n.02", "cowboy.n.01", "paper.n.01", "dog.n.01", "cat.n.01", "banana.n.02"]
    ids = [f"n{load_wordnet().synset(name).offset():08}" for name in names]
    source = Given(dict(zip(ids, np.eye(len(ids)), strict=True)))
    table = vlgbert.ground(tmp_path, vision_model=source, tokenizer_name=bert, text_model=bert, max_words=400)
    assert (table.settings["classes"], table.settings["vision_model"]) == (6, "given")  # No class of people is kept.
    assert entry(table, "robot")["imagenet_ids"] == [ids[1], ids[0]] and "cowboy" not in table
    assert np.abs(table.vectors[table.row("dog")]).argmax() == names.index("dog.n.01")
    cousins = [concept for concept in table.concepts.values() if concept["relation"] == "cousin"]
    assert cousins and not any(concept["imagenet_classes"] + concept["neighbours"] for concept in cousins)
    assert not (tmp_path / "lookup.json").exists()
    assert np.array_equal(vlgbert.LookupTable.load(tmp_path).vectors, table.vectors)


@pytest.mark.parametrize("control", ["random", "text"])
def test_a_control_replaces_the_vision_model_s_class_vectors(control, vit, bert):
    source, encode = vision_source(vit), DefinitionEncoder(bert)
    vocabulary = find_words(ClassVectors.of(source), (), 100, prefers_common=True)

    def vectors(source, control):
        classes = ClassVectors.of(Control(source, encode if control == "text" else None) if control else source)
        table = build_table(classes, vocabulary, ClassWeighting(), 0.01, 1, encode)
        return unit(table.vectors[table.synset_rows])

    by_id = source.vectors()
    reordered = Given(dict(zip(by_id, reversed(by_id.values()), strict=True)))
    controlled = vectors(source, control)
    assert np.array_equal(controlled, vectors(reordered, control))
    assert not np.allclose(vectors(source, None), vectors(reordered, None), atol=0.1)
    # Every sense still has a vector, and different senses point in different directions.
    assert np.allclose(np.linalg.norm(controlled, axis=1), 1)
    cosines = (controlled @ controlled.T)[np.triu_indices(len(controlled), 1)]
    assert np.mean(cosines < 0.9) > 0.99 and np.abs(cosines).mean() < 0.5
    # Only the "text" control gives the table whose class vectors are the embeddings of the classes' definitions.
    definitions = Given(dict(zip(sorted(by_id), encode(vocabulary.hierarchy.classes), strict=True)))
    assert np.array_equal(controlled, vectors(definitions, None)) == (control == "text")


def test_the_stored_files_agree(table, table_folder):
    columns = ["word", "token_id", "synset", "relation", "hops", "imagenet_ids", "raw", "vector"]
    assert pq.read_schema(table_folder / "table.parquet").names == columns
    lookup, tokenizer = json.loads((table_folder / "lookup.json").read_text()), load_vlgbert_tokenizer(table_folder)
    assert len(lookup) == 10_000 and entry(table, "golden retriever")["token_id"] is None
    encoded = tokenizer([value["word"] for value in lookup.values()], add_special_tokens=False)["input_ids"]
    assert encoded == [[int(token_id)] for token_id in lookup]
    dog = lookup[str(entry(table, "dog")["token_id"])]
    assert dog["vector"] == pytest.approx(table.vectors[table.row("dog")], abs=1e-6) and dog["vector"] != dog["raw"]


def test_a_plural_token_shares_its_lemma_s_vector(table):
    assert [table.similarity("mice", "mouse"), table.similarity("dogs", "dog")] == pytest.approx([1, 1])
    assert "axolotls" not in table


def test_builds_are_byte_identical_under_another_hash_seed(table_folder, vit, bert, tmp_path):
    toys.run(
        "-m",
        "vlgbert.cli",
        "ground",
        "--output_dir",
        tmp_path,
        "--vision_model",
        vit,
        "--tokenizer_name",
        bert,
        "--text_model",
        bert,
        "--lookup_json",
        PYTHONHASHSEED="7",
    )
    assert [
        path.name for path in table_folder.iterdir() if path.read_bytes() != (tmp_path / path.name).read_bytes()
    ] == []


def test_a_finished_table_and_other_people_s_files_are_safe(table_folder, tmp_path):
    with pytest.raises(vlgbert.VLGBertError, match="--overwrite"):
        vlgbert.ground(table_folder)
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(vlgbert.VLGBertError, match="did not write"):
        vlgbert.ground(tmp_path, overwrite=True)


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "google-bert/bert-base-cased"])
def test_no_other_word_of_ewt_changes_its_tokens(table, public_data, name):
    plain, extended = BertTokenizer.from_pretrained(name), load_vlgbert_tokenizer(name)
    extend_tokenizer(extended, [row["word"] for row in table.entries])
    forms = {
        word
        for path in (public_data / "ud_ewt").glob("*.conllu")
        for tree in read_treebank(path)
        for word in tree["words"]
    }
    split = plain.backend_tokenizer.pre_tokenizer.pre_tokenize_str
    words = sorted({part for form in forms for part, _ in split(form) if extended.normalize(part) not in table})
    before, after = (tokenizer(words)["input_ids"] for tokenizer in (plain, extended))
    changed = {word.lower() for word, old, new in zip(words, before, after, strict=True) if old != new}
    assert len(words) > 15_000
    assert {word for word in changed if not word.endswith("nt")} <= {"cannot", "gonna", "wanna", "gotta"}
    assert extended.tokenize("an axolotl") == ["an", "axolotl"]


def grounded_model(bert, table, tokenizer=None, **options):
    torch.manual_seed(0)
    model, tokenizer = vlgbert.VLGBertModel.from_pretrained(bert), tokenizer or load_vlgbert_tokenizer(bert)
    apply_grounding(model, tokenizer, table, visual_share=0.25, **options)
    return model.get_input_embeddings().weight.detach(), tokenizer


def test_embeddings_from_scratch_follow_the_table_under_any_tokenizer(bert, table):
    reordered = [*toys.VOCABULARY[:5], *reversed(toys.VOCABULARY[5:])]
    tokenizer = vlgbert.VLGBertTokenizer(
        vocab={token: index for index, token in enumerate(reordered)}, do_lower_case=False
    )
    rows, _ = grounded_model(bert, table, tokenizer, pretrained=False)
    original = vlgbert.VLGBertModel.from_pretrained(bert).get_input_embeddings().weight
    dog, dogs, truck = (rows[tokenizer.convert_tokens_to_ids(word)] for word in ("dog", "dogs", "truck"))
    assert tokenizer.convert_tokens_to_ids("dog") != entry(table, "dog")["token_id"]
    assert 0.8 < torch.cosine_similarity(dog, dogs, dim=0) < 0.999
    assert torch.cosine_similarity(dog, truck, dim=0).item() == pytest.approx(table.similarity("dog", "truck"), abs=0.2)
    assert dog.norm().item() == pytest.approx(original[1:].norm(dim=1).mean().item(), rel=0.05)
    changed = {reordered[index] for index in (rows[: len(original)] != original).any(dim=1).nonzero().flatten()}
    assert changed == {token for token in reordered if token in table}


def test_the_linear_map_carries_vectors_into_the_text_space():
    generator = torch.Generator().manual_seed(0)
    visual = torch.nn.functional.normalize(torch.randn(2001, 4, generator=generator))
    true = visual @ torch.randn(4, 6, generator=generator) + 3
    text = torch.cat([true[:-1], torch.zeros(1, 6)])
    blended = embeddings_from_pretrained(text, visual, torch.arange(2001) < 2000, torch.full([2001], 0.25))
    torch.testing.assert_close(blended[-1], 0.25 * true[-1], atol=0.01, rtol=0)


def test_the_controls_share_the_tokens_and_differ_in_the_embeddings(bert, table):
    built = [
        grounded_model(bert, table, pretrained=True, control=control) for control in (None, "shuffled", "tokens_only")
    ]
    (real, tokenizer), (shuffled, _), (plain, _) = built
    assert all(other.get_vocab() == tokenizer.get_vocab() for _, other in built)
    new = tokenizer.convert_tokens_to_ids("axolotl")
    torch.testing.assert_close(
        plain[new], plain[load_vlgbert_tokenizer(bert).encode("axolotl", add_special_tokens=False)].mean(dim=0)
    )
    assert len({tuple(rows[new].tolist()) for rows in (real, shuffled, plain)}) == 3


def test_looking_at_a_table(table, table_folder, tmp_path, capsys):
    (tmp_path / "a.txt").write_text("The Dog's banana, or freedom.")
    assert vlgbert.coverage(table, tmp_path / "a.txt") == {
        "words": 6,
        "grounded": 2,
        "share": 2 / 6,
        "commonest": [("dog", 1), ("banana", 1)],
    }
    axolotl = vlgbert.lookup(table, "Axolotl", neighbours=3)
    cosines = sorted(
        (table.similarity("axolotl", row["word"]) for row in table.entries if row["synset"] != "axolotl.n.01"),
        reverse=True,
    )
    assert axolotl["imagenet_classes"][0] == "axolotl" and axolotl["neighbours"][0][1] == pytest.approx(
        cosines[0], abs=1e-4
    )
    assert "bat.n.05" in [sense["synset"] for sense in vlgbert.lookup(table, "bat")["other_senses"]]
    assert main(["lookup", str(table_folder), "axolotl", "freedom", "--corpus", str(tmp_path / "a.txt")]) == 0
    printed = capsys.readouterr().out
    assert "axolotl.n.01" in printed and "freedom: not grounded" in printed and "33.33%" in printed
