"""The journal of labels, against a plain model of it and after a crash at any byte."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import vlgbert
from vlgbert.labelling.label_store import JOURNAL, LabelStore

TEXTS, NAMES = st.sampled_from(["a", "b\u2028\n", "\ud800 é"]), st.sampled_from(["x", "y", "z"])
ACTIONS = st.tuples(st.just("answer"), TEXTS, NAMES | st.none()) | st.tuples(st.just("undo"), TEXTS)
ACTIONS |= st.tuples(st.just("rename_class"), NAMES, NAMES)


@given(st.lists(ACTIONS, max_size=12))
def test_any_history_is_replayed_as_it_was_lived(tmp_path_factory, actions):
    folder, history, classes = tmp_path_factory.mktemp("store"), [], set()
    store = LabelStore(folder)
    for action, subject, *rest in actions:
        if action != "answer" and subject not in (classes if rest else dict(history)):
            with pytest.raises(vlgbert.VLGBertError):
                getattr(store, action)(subject, *rest)
            continue
        getattr(store, action)(subject, *rest)
        if action == "answer":
            history.append((subject, rest[0]))
            classes |= {rest[0]} - {None}
        elif action == "undo":
            del history[max(place for place, (text, _) in enumerate(history) if text == subject)]
        else:
            history = [(text, rest[0] if name == subject else name) for text, name in history]
            classes = classes - {subject} | {rest[0]}
    for each in (store, LabelStore(folder)):
        assert each.answers() == {text.strip(): name for text, name in history}
        assert (set(each.classes), each.answered) == (classes, [text for text, _ in history])


def test_a_crash_at_any_byte_loses_only_the_unconfirmed_entry(tmp_path):
    store = LabelStore(tmp_path)
    store.answer("first", "x")
    confirmed = (tmp_path / JOURNAL).stat().st_size
    store.answer("second", "x")
    whole = (tmp_path / JOURNAL).read_bytes()
    for size in range(confirmed, len(whole)):
        (tmp_path / JOURNAL).write_bytes(whole[:size])
        LabelStore(tmp_path).answer("third", None)
        second = {"second": "x"} if size == len(whole) - 1 else {}
        assert LabelStore(tmp_path).answers() == {"first": "x", "third": None, **second}


def test_a_damaged_line_is_named_and_left_alone(tmp_path):
    (tmp_path / JOURNAL).write_text("{broken\n")
    with pytest.raises(vlgbert.VLGBertError, match="line 1 is damaged"):
        LabelStore(tmp_path)
    assert (tmp_path / JOURNAL).read_text() == "{broken\n"


def test_a_renamed_class_stays_renamed_when_the_file_and_the_flags_name_it_again(tmp_path):
    LabelStore(tmp_path, {"Dog": "pets"}).rename_class("pets", "animals")
    store = LabelStore(tmp_path, {"Dog": "pets"})
    store.propose_class("Pets")
    store.answer("cat", "ANIMALS")
    assert (store.answers(), list(store.classes)) == ({"dog": "animals", "cat": "animals"}, ["animals"])
