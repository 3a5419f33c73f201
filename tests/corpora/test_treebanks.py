import gzip

import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st

from vlgbert import VLGBertError
from vlgbert.corpora.formats.treebanks import (
    read_blocks,
    read_tree,
    read_treebank,
    treebank_scheme,
    unused_sentence_ids,
    with_metadata,
)

AWKWARD = (
    "# text = don't 10  000\n"
    "1-2\tdon't\t_\t_\t_\t_\t_\t_\t_\t_\n"
    "1\tdo\t_\t_\t_\t_\t0\troot\t_\t_\n"
    "2\tn’t\t_\t_\t_\t_\t1\tadvmod\t_\t_\n"
    "2.1\tgo\t_\t_\t_\t_\t_\t_\t1:xcomp\t_\n"
    "3\t10  000\t_\t_\t_\t_\t1\tobj\t_\t_"
)


@pytest.mark.parametrize(
    "stored",
    [
        AWKWARD.encode(),
        AWKWARD.replace("\n", "\r\n").encode("utf-8-sig"),
        AWKWARD.encode("utf-16"),
        gzip.compress(AWKWARD.encode()),
    ],
    ids=["plain", "windows", "utf-16", "gzip"],
)
def test_awkward_rows_are_read(tmp_path, stored):
    (tmp_path / "a.conllu").write_bytes(stored)
    expected = {"words": ["do", "n’t", "10  000"], "heads": [0, 1, 1], "relations": ["root", "advmod", "obj"]}
    assert list(read_treebank(tmp_path / "a.conllu")) == [{**expected, "multiwords": [["don't", "do", "n’t"]]}]


@given(st.lists(st.text("a# é\u2028😀\"'", min_size=1).map(lambda word: f"x{word}x"), min_size=1, max_size=6))
def test_any_forms_survive_a_round_trip(words):
    tree = {"words": words, "heads": list(range(len(words))), "relations": ["root", *["dep"] * (len(words) - 1)]}
    assert [read_tree(block, "-") for block in read_blocks("-", toys.conllu([tree, tree]).split("\n"))] == [tree, tree]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0\troot", "3\troot", r"line 3: words \[1, 3\] form a cycle"),
        ("1\tobj", "4\tobj", "line 6: head '4' is not a number from 0 to 3"),
        ("1\tobj", "_\tobj", "line 6: head '_'"),
        ("1\tobj", "0\tobj", "line 6: a second root"),
        ("3\t10", "1\t10", "line 6: expected word 3"),
        ("1\tdo\t_\t_\t_", "1 do _ _ _", "line 3: a CoNLL-U row"),
        ("advmod", "pobj", "mixes annotation schemes"),
    ],
)
def test_a_broken_tree_names_its_file_and_line(tmp_path, old, new, message):
    (tmp_path / "bad.conllu").write_text(AWKWARD.replace(old, new))
    with pytest.raises(VLGBertError, match=f"bad.conllu.* {message}"):
        treebank_scheme(tmp_path / "bad.conllu")


def test_ewt_is_read_whole(public_data):
    assert treebank_scheme(public_data / "ud_ewt/dev.conllu") == "ud"
    assert len(list(read_treebank(public_data / "ud_ewt/dev.conllu"))) == 2001


def test_new_sentence_ids_avoid_those_that_the_file_has(tmp_path):
    word = "1\tdog\t_\t_\t_\t_\t0\troot\t_\t_\n\n"
    (path := tmp_path / "a.conllu").write_text(f"{word}# sent_id = 1\n{word}{word}#sent_id=3\n{word}")
    ids = unused_sentence_ids(path)
    assert [with_metadata(block, ids).comments[0][-1] for block in read_blocks(path)] == ["2", "1", "4", "3"]
