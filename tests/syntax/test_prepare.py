import gzip
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import toys

import vlgbert
from vlgbert.trees_vlgbert import find_cycle

LINES = [f"The  dog number {index} sleeps in the house.\u200b It doesn't bark." for index in range(12)]


@pytest.fixture
def source(tmp_path):
    (tmp_path / "a.txt").write_text("\n\n".join(LINES))
    return tmp_path / "a.txt"


def trees(folder):
    sentences = vlgbert.Corpus.load(folder).sentences
    return [{name: values for name, values in sentence.items() if values is not None} for sentence in sentences]


def test_every_kind_of_source_gives_the_same_trees(source, tmp_path):
    for folder in ("more", "dataset"):
        (tmp_path / folder).mkdir()
    records = [{"id": index, "text": line} for index, line in enumerate(LINES)]
    (tmp_path / "more/b.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, records)).encode()))
    for path in ("more/c.parquet", "dataset/train.parquet"):
        pq.write_table(pa.Table.from_pylist(records), tmp_path / path)
    sources = {"train_file": [tmp_path / "*.txt", tmp_path / "more"], "dataset_name": str(tmp_path / "dataset")}
    manifest = vlgbert.prepare(tmp_path / "out", streaming=True, **sources)
    parsed = trees(tmp_path / "out")
    assert (manifest["scheme"], manifest["sentences"]) == ("clearnlp", len(parsed))
    assert parsed == parsed[: len(parsed) // 4] * 4
    assert parsed[0]["words"][:4] == ["The", "dog", "number", "0"] and "pobj" in parsed[0]["relations"]
    assert all(tree["heads"].count(0) == 1 and not find_cycle(tree["heads"]) for tree in parsed)


def test_machines_and_processes_share_shards_and_none_is_parsed_twice(source, tmp_path):
    options = {"train_file": source, "shard_size": 100}
    vlgbert.prepare(tmp_path / "alone", **options)
    assert vlgbert.prepare(tmp_path / "shared", num_machines=2, machine_index=1, **options) is None
    early = {path: path.stat().st_mtime_ns for path in (tmp_path / "shared").glob("*.arrow")}
    assert sorted(path.name[-7] for path in early) == ["1", "3", "5"]
    with pytest.raises(vlgbert.VLGBertError, match="not a finished corpus"):
        trees(tmp_path / "shared")
    with pytest.raises(vlgbert.VLGBertError, match="was begun with"):
        vlgbert.prepare(tmp_path / "shared", train_file=source, shard_size=200)
    vlgbert.prepare(tmp_path / "shared", num_proc=2, **options)
    assert {path: path.stat().st_mtime_ns for path in early} == early
    assert trees(tmp_path / "shared") == trees(tmp_path / "alone")


def test_a_shard_whose_text_changed_is_parsed_again(source, tmp_path):
    vlgbert.prepare(tmp_path / "out", train_file=source)
    source.write_text("Birds\nsing.")
    with pytest.raises(vlgbert.VLGBertError, match="--overwrite"):
        vlgbert.prepare(tmp_path / "out", train_file=source)
    vlgbert.prepare(tmp_path / "out", train_file=source, wrapped=True, overwrite=True)
    assert [tree["words"] for tree in trees(tmp_path / "out")] == [["Birds", "sing", "."]]


def test_a_corpus_stays_whole_until_the_one_that_overwrites_it_is(tmp_path):
    sentences, folder = toys.sentences(20), tmp_path / "out"
    (tmp_path / "a.conllu").write_text(toys.conllu(sentences))
    options = {"train_file": tmp_path / "a.conllu", "shard_size": 100, "overwrite": True}
    vlgbert.prepare(folder, **options)
    (folder / "notes.txt").write_text("mine")
    vlgbert.prepare(folder, **options)
    for machine in (1, 2):
        assert (
            vlgbert.prepare(folder, **options, max_words=5, max_shards=2, num_machines=3, machine_index=machine) is None
        )
        assert trees(folder) == sentences
    vlgbert.prepare(folder, **options, max_words=5, max_shards=2, num_machines=3)
    vlgbert.prepare(tmp_path / "alone", **options, max_words=5, max_shards=2)
    assert trees(folder) == trees(tmp_path / "alone") != sentences
    assert set(os.listdir(folder)) == {*os.listdir(tmp_path / "alone"), "notes.txt"}


def test_overlong_sentences_are_counted(tmp_path):
    sentences = toys.sentences(20)
    (tmp_path / "a.conllu").write_text(toys.conllu(sentences))
    manifest = vlgbert.prepare(tmp_path / "out", train_file=tmp_path / "a.conllu", max_words=5)
    short = [tree for tree in sentences if len(tree["words"]) <= 5]
    assert trees(tmp_path / "out") == short and manifest["overlong_sentences"] == 20 - len(short) > 0


def test_mixed_schemes_and_missing_things_are_refused_before_any_work(source, tmp_path):
    (tmp_path / "a.conllu").write_text(toys.conllu(toys.sentences(2)))
    for options, message in (
        ({"train_file": [source, tmp_path / "a.conllu"]}, "cannot be mixed.*'ud'.*'clearnlp'"),
        ({"train_file": tmp_path / "absent.txt"}, "no such file"),
        ({"train_file": source, "spacy_model": "en_absent"}, "spacy download en_absent.*conda-forge"),
    ):
        with pytest.raises(vlgbert.VLGBertError, match=message):
            vlgbert.prepare(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
