import gzip
import json
import tarfile

import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st

import vlgbert
from vlgbert.probing.bigrams import Thresholds, mine_bigrams
from vlgbert.probing.readers import span_columns, span_texts
from vlgbert.probing.readers.judgements import read_piqa, read_rated_pairs
from vlgbert.probing.readers.span_tasks import read_span_task
from vlgbert.probing.readers.spans import read_span_lines


def rows(text):
    return "".join("\t".join(line.split()) + "\n" for line in text.split(";"))


def shown(sentences):
    return [
        (*(" ".join(words[start:end]) for start, end in spans), "+".join(labels))
        for words, targets in sentences
        for spans, labels in targets
    ]


TREE = rows(
    "1 Dogs _ NOUN NNS _ 2 nsubj _ _;2-3 don't _ _ _ _ _ _ _ _;2 do _ AUX _ _ 0 root _ _;3 n't _ PART RB _ 2 advmod _ _"
)
ROLES = rows(
    "1 I _ _ _ _ 2 x _ _ _ ARG0 ARG0;2 want _ _ _ _ 0 x _ _ want.01 V _;2.1 e _ _ _ _ _ _ _ _;"
    "3 go _ _ _ _ 2 x _ _ go.02 ARG1 V"
)
READINGS = [
    (span_columns.read_tags, TREE, [("Dogs", "NNS"), ("do", "AUX"), ("n't", "RB")]),
    (span_columns.read_dependencies, TREE, [("Dogs", "do", "nsubj"), ("n't", "do", "advmod")]),
    (span_columns.read_roles, ROLES, [("want", "I", "ARG0"), ("go", "I", "ARG0"), ("want", "go", "ARG1")]),
    (
        span_columns.read_entities,
        "# text = x\n" + rows("1 New B-LOC - -;2 York I-LOC - -;3 Ann B-PER - -;4 # O - -;5 Bob I-PER - -"),
        [("New York", "LOC"), ("Ann", "PER"), ("Bob", "PER")],
    ),
    (span_columns.read_entities, "EU NNP B-ORG\n# # O\nUN NNP I-ORG\n", [("EU", "ORG"), ("UN", "ORG")]),
    (
        span_columns.read_coreference,
        "# begin document\n" + rows("0 Her (2(1);1 dog 2);2 likes _;3 Ann (1);4 . _;5 It (2);6 sleeps _"),
        [("Her", "Her dog", "0"), ("Her", "Ann", "1"), ("Her dog", "Ann", "0")],
    ),
    (span_columns.read_coreference, "d 0 0 Ann NNP * (1)\nd 0 1 . . * -\nd 0 2 she PRP * (1)\n", [("Ann", "she", "1")]),
    (
        span_texts.read_constituents,
        "( (S (NP-SBJ-1 (-NONE- *))\n (VP (VB Go) (NP=2 (-LRB- -LRB-) (NN home)))))",
        [("( home", "NP"), ("Go ( home", "S+VP")],
    ),
    (
        span_texts.read_relations,
        '1\t"A "big" <e1>tea cup</e1> of<e2>tea</e2>."\nContent-Container(e2,e1)\nComment:\n\n',
        [("tea cup", "tea", "Content-Container(e2,e1)")],
    ),
    (
        span_texts.read_pronouns,
        "Bob's son told Bob Inc. that he left.\nhe\nBob's son, Bob Inc.\nBob's son\n",
        [("he", "Bob 's son", "1"), ("he", "Bob Inc.", "0")],
    ),
    (
        read_span_lines,
        '{"text": "a  b c", "targets": [{"span1": [0, 2], "span2": [2, 3], "label": ["y", "x"]}]}\n',
        [("a b", "c", "x+y")],
    ),
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("reader", "text", "expected"), READINGS)
def test_each_format(tmp_path, reader, text, expected, encoding):
    (tmp_path / "a").write_text(text + "\n", encoding=encoding, newline="\n" if encoding == "utf-8" else "\r\n")
    assert shown(reader(tmp_path / "a")) == expected


def test_a_candidate_inside_the_other_gets_its_own_mention(tmp_path):
    (tmp_path / "a").write_text("He saw that Bob's son hit Bob as he fell.\nhe\nBob,Bob's son\nBob\n")
    (sentence,) = span_texts.read_pronouns(tmp_path / "a")
    assert [target.spans for target in sentence.targets] == [((9, 10), (7, 8)), ((9, 10), (3, 6))]


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (span_columns.read_roles, rows("1 go _ _ _ _ 0 x _ _ go.02"), "line 1: expected word 1"),
        (span_columns.read_entities, "a O\nb PERSON\n", "line 2: expected a word and a tag"),
        (span_columns.read_coreference, rows("0 a _;1 b 1)"), "line 2: mention 1 ends"),
        (span_columns.read_coreference, rows("0 a (1"), "still open"),
        (span_texts.read_constituents, "(S (NN a)\n", "ends inside a tree"),
        (span_texts.read_constituents, "(S (NN a)))\n", "outside any"),
        (span_texts.read_relations, '1\t"<e1>a</e1> <e2>b</e2>"\n2\t"<e1>a</e1> <e2>b</e2>"\n', "line 1"),
        (span_texts.read_pronouns, "Ann left.\nshe\nAnn,Bob\nAnn\n", "line 1: expected four lines"),
        (read_span_lines, '{"text": "a", "targets": [{"span1": [0, 2], "label": "x"}]}', r"line 1: \[0, 2\] is not"),
        (read_rated_pairs, "dog 0 4.8\ncat 1 4.9\n", "numbers where word pairs"),
        (read_rated_pairs, "a b 1\nc d high\n", "line 2: expected two words"),
    ],
)
def test_faults_name_their_line(tmp_path, reader, text, message):
    (tmp_path / "a").write_text(text)
    with pytest.raises(vlgbert.VLGBertError, match=message):
        list(reader(tmp_path / "a"))


@given(st.recursive(st.sampled_from("abc"), lambda inner: st.lists(inner, min_size=2, max_size=3), max_leaves=12))
def test_every_bracket_is_a_phrase(tmp_path_factory, tree):
    phrases = []

    def write(node):
        if isinstance(node, str):
            return f"(NN {node})", node
        texts, words = zip(*map(write, node), strict=True)
        phrases.append((" ".join(words), "NP"))
        return f"(NP {' '.join(texts)})", " ".join(words)

    path = tmp_path_factory.mktemp("tree") / "a"
    path.write_text(f"(ROOT {write(tree)[0]})")
    assert shown(span_texts.read_constituents(path)) == phrases


def test_proto_roles(tmp_path):
    header = "Is.Pilot Split Sentence.ID Pred.Token Arg.Tokens.Begin Arg.Tokens.End Property Response Applicable"
    ratings = ["aware 5 yes", "aware 3 yes", "aware 1 no", "moved 4 yes", "moved 3 yes", "used nan yes"]
    lines = [f"False {split} ud.conllu~2 2 0 1 {rating}" for split in ("train", "test") for rating in ratings]
    text = rows(";".join([header, *lines, "True test ud.conllu~2 2 0 1 pilot 5 yes"])).replace("~", " ")
    (tmp_path / "roles.tsv").write_text(text)
    with pytest.raises(vlgbert.VLGBertError, match="beside it"):
        read_span_task("spr2", tmp_path)
    trees = [{"words": words, "heads": [0] * len(words), "relations": words} for words in (["x"], ["&amp;", "b", "c"])]
    (tmp_path / "ud.conllu.gz").write_bytes(gzip.compress(toys.conllu(trees).encode()))
    assert shown(read_span_task("spr2", tmp_path)["test"]) == [("c", "& b", "aware")]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["train", "development", "test"], {"train": "train", "dev": "development", "test": "test"}),
        (["a-dev", "a-test"], {"train": "a-dev", "test": "a-test"}),
        (["edges.train", "edges.val", "notes"], {"train": "edges.train", "test": "edges.val"}),
    ],
)
def test_files_find_their_splits_by_name(tmp_path, names, expected):
    (tmp_path / "data").mkdir()
    for name in names:
        (tmp_path / f"data/{name}.json").write_text(
            json.dumps({"text": name, "targets": [{"span1": [0, 1], "label": 1}]})
        )
    assert {split: own[0].words[0] for split, own in read_span_task("spr1", tmp_path / "data").items()} == expected


def test_an_archive_with_a_list_of_splits(tmp_path):
    (tmp_path / "const").mkdir()
    (tmp_path / "splits.md").write_text("## train\n * one\n## test\n * two\n## test2\n * three\n")
    with tarfile.open(tmp_path / "gum.tar.gz", "w:gz") as archive:
        for name in ("one", "two", "three"):
            (tmp_path / f"const/{name}.ptb").write_text(f"(ROOT (NP (NN {name})))")
            archive.add(tmp_path / f"const/{name}.ptb", f"const/{name}.ptb")
    (tmp_path / "const/two.ptb").unlink()
    found = read_span_task("constituents", tmp_path)
    assert {split: shown(own) for split, own in found.items()} == {"train": [("one", "NP")], "test": [("two", "NP")]}


def test_piqa_with_its_label_files(tmp_path):
    item = {"goal": "null", "sol1": "a", "sol2": "b"}
    (tmp_path / "train.jsonl").write_text(f"{json.dumps(item)}\n" * 2)
    (tmp_path / "valid.jsonl").write_text(json.dumps({**item, "label": 1.0}))
    (tmp_path / "train-labels.lst").write_text("1\n")
    with pytest.raises(vlgbert.VLGBertError, match="2 items, and train-labels.lst 1 answers"):
        read_piqa(tmp_path)
    (tmp_path / "train-labels.lst").write_text("1\r\n0\r\n\r\n")
    assert read_piqa(tmp_path) == ([("null", ("a", "b"), 1), ("null", ("a", "b"), 0)], [("null", ("a", "b"), 1)])


@pytest.mark.parametrize(
    "text",
    [
        "sun-n null-j 4.5\ncup mug 2\n",
        "sun;null;4,5\ncup;mug;2\n",
        "a,b,score\nsun,null,4.5\ncup,mug,2\n",
        "word1\tword2\tPOS\tSimLex999\tconc\nsun\tnull\tN\t4.5\t1\ncup\tmug\tN\t2\t1\n",
        "WordPair\tSemantic\tVisual\nsun#null\t1\t4.5\ncup#mug\t1\t2\n",
    ],
)
def test_rated_pairs_as_published(tmp_path, text, capsys):
    (tmp_path / "a").write_text(text)
    assert read_rated_pairs(tmp_path / "a") == [("sun", "null", 4.5), ("cup", "mug", 2)]
    assert ("read as a header" in capsys.readouterr().err) == (text.count("\n") == 3)


def test_mining_keeps_frequent_bigrams_of_nouns_with_several_adjectives(tmp_path):
    lines = [
        f"No. {n} came. An {start} fell, old in red in {n}."
        for n in range(5)
        for start in ("old knife", "Red knife", "old cup")
    ]
    (tmp_path / "text.txt").write_text("\n".join([*lines, "A big knife.", *["A red cup-holder and a red Cup."] * 5]))
    (tmp_path / "adjectives.txt").write_text("old\nred\nbig\n")
    found = mine_bigrams([tmp_path / "text.txt"], tmp_path / "adjectives.txt", Thresholds(5, 2, 3))
    assert [context[:2] for context in found] == [("knife", "old")] * 3 + [("knife", "red")] * 3
    assert {(context.sentence[:3], context.sentence[context.noun_start :][:5]) for context in found} == {
        ("An ", "knife")
    }
    with pytest.raises(vlgbert.VLGBertError, match="the most is 2. Lower --min_adjectives"):
        mine_bigrams([tmp_path / "text.txt"], tmp_path / "adjectives.txt", Thresholds(5, 3, 3))


@pytest.mark.parametrize(
    ("task", "sizes"), [("semeval", (8000, 2717)), ("winograd", (2644, 1128)), ("spr2", (4877, 582))]
)
def test_the_public_sets_are_read_whole(public_data, task, sizes):
    found = read_span_task(task, public_data / "edge_probing" / task)
    assert tuple(sum(len(s.targets) for s in found[split]) for split in ("train", "test")) == sizes
