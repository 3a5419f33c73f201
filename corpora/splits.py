"""Cut a validation split or folds, and check the splits against each other before training."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from vlgbert.corpora.examples import Examples, Text, label_names, plain_form
from vlgbert.corpora.labels.spellings import key, merge_spellings
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.tasks import UNSEEN
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

MAX_CLASSES = 1000
_MAX_VALIDATION_ROWS = 2000


def first_copies(texts: Sequence[Text]) -> list[bool]:
    """Return for each text whether it is its first occurrence. Only those rows are independent evidence."""
    first: dict[str, int] = {}
    return [first.setdefault(plain_form(text), index) == index for index, text in enumerate(texts)]


def class_names(examples: Examples) -> list[str]:
    """Return the class name of every label in the examples, with repeats."""
    return [name for label in examples.labels for name in label_names(label)]


def sample(examples: Examples, count: int | None, seed: int) -> Examples:
    """Return `count` random rows, in their original order. The first rows of a sorted file would all be one class."""
    if count is None or count >= len(examples):
        return examples
    return examples.select(sorted(random.Random(seed).sample(range(len(examples)), count)))


def with_classes(train: Examples, named: Sequence[str] = ()) -> Examples:
    """Return the training examples with their schema's classes: those of their labels and those the user `named`."""
    schema = train.schema
    if not schema.task.has_classes:
        if named:
            raise VLGBertError(f"{train.source} is read as regression, which has no classes. See --problem_type.")
        if len(set(train.labels)) < 2:
            raise VLGBertError(f"{train.source}: every target is {train.labels[0]}, so there is nothing to learn.")
        log.info(f"{train.source}: regression, on targets from {min(train.labels):g} to {max(train.labels):g}.")
        return replace(train, schema=replace(schema, classes=schema.label_columns))
    spellings = merge_spellings(
        [*class_names(train), *(schema.classes if schema.multi_hot else ()), *named],
        schema.classes or schema.numbered or named,
    )
    names = list(spellings)
    if len(names) < 2:
        raise VLGBertError(f"{train.source} has only one class, {names}. Training needs two; is --label_column right?")
    if len(names) > MAX_CLASSES or (schema.task.is_exclusive and len(names) - len(named) > max(20, len(train) / 2)):
        raise VLGBertError(
            f"{train.source} has {len(names):,} different labels in {len(train):,} rows "
            f"(the limit is half the rows, and {MAX_CLASSES:,}). "
            "Check --label_column, or pass --problem_type regression, --label_separator or --classes."
        )
    _report_classes(train, spellings, named)
    return replace(train, schema=replace(schema, classes=tuple(names)))


def _report_classes(train: Examples, spellings: dict[str, list[str]], named: Sequence[str]) -> None:
    """Log the size of each class, and warn of classes that are merged, nearly empty or perhaps several labels."""
    names, counts = list(spellings), Counter(map(key, class_names(train)))
    listing = ", ".join(f"{name!r} {counts[key(name)]:,}" for name in names[:30]) + (", ..." if len(names) > 30 else "")
    log.info(f"{train.source}: {len(train):,} rows, {len(names)} classes: {listing}.")
    if merged := [forms for forms in spellings.values() if len(forms) > 1]:
        log.warning(f"{train.source}: read as one class each: {merged[:10]}.")
    if named and train and (absent := [name for name in names if not counts[key(name)]]):
        log.warning(f"{train.source}: {len(absent)} named class(es) have no row, only their names: {absent[:10]}.")
    if single := [name for name in names if counts[key(name)] == 1]:
        log.warning(f"{train.source}: {len(single)} class(es) have one row, too few to validate: {single[:10]}.")
    joined = (
        name for name in names if len(parts := re.split(r"\s*[;,|]\s*", key(name))) > 1 and counts.keys() >= set(parts)
    )
    if example := next(joined, None):
        log.warning(f"{train.source}: {example!r} is read as one class. If it is several, pass --label_separator.")


def cut_validation(
    examples: Examples, share: float, seed: int, learnt: Collection[int] = ()
) -> tuple[Examples, Examples]:
    """Split the examples into training and validation rows, holding out about `share` of each class.

    Duplicates of a text stay together, and every class keeps a training row. Rows that the starting model has `learnt`
    cannot validate a model trained from it, so up to half of the other rows are held out instead.
    """
    classes = _classes_by_row(examples)
    remaining = Counter(name for names in classes for name in names)
    share = min(share, _MAX_VALIDATION_ROWS / len(examples))
    if learnt:
        share = min(max(share, 0.5), share * len(examples) / (len(examples) - len(learnt)))
    held_out: set[int] = set()
    total_wanted = 0.0
    for stratum in _strata(examples, seed):
        groups = [group for group in stratum if group[0] not in learnt]
        rows = share * sum(map(len, groups))
        total_wanted += rows
        wanted = round(total_wanted) if learnt else len(held_out) + max(1, round(rows))
        for group in groups:
            taken = Counter(name for index in group for name in classes[index])
            if len(held_out) < wanted and all(remaining[name] > count for name, count in taken.items()):
                held_out.update(group)
                remaining -= taken
    if not held_out:
        raise VLGBertError(
            f"{examples.source} has too few different rows to hold any out. Add rows, or --validation_file."
        )
    training = [index for index in range(len(examples)) if index not in held_out]
    return examples.select(training), examples.select(sorted(held_out))


def deal_folds(examples: Examples, count: int, seed: int) -> list[int]:
    """Return each row's cross-validation fold. Folds are stratified, and duplicates of a text stay together."""
    groups = (group for groups in _strata(examples, seed) for group in groups)
    folds = {index: place % count for place, group in enumerate(groups) for index in group}
    return [folds[index] for index in range(len(examples))]


def _strata(examples: Examples, seed: int) -> list[list[list[int]]]:
    """Return for each class its texts in random order, each as the indices of the rows that hold it.

    A row with several labels belongs to its rarest class.
    """
    copies: dict[str, list[int]] = defaultdict(list)
    for index, text in enumerate(examples.texts):
        copies[plain_form(text)].append(index)
    classes = _classes_by_row(examples)
    counts = Counter(name for names in classes for name in names)
    strata: dict[str | None, list[list[int]]] = defaultdict(list)
    for group in copies.values():
        strata[min(classes[group[0]], key=lambda name: (counts[name], name), default=None)].append(group)
    generator = random.Random(seed)
    for groups in strata.values():
        generator.shuffle(groups)
    return list(strata.values())


def _classes_by_row(examples: Examples) -> list[set[str]]:
    """Return the classes by which each row is stratified. Regression targets are binned by rank."""
    if not examples.schema.task.has_classes:
        bins = min(10, len(examples) // 10 + 1)
        rank = {value: place for place, value in enumerate(sorted(examples.labels))}
        return [{str(rank[value] * bins // len(examples))} for value in examples.labels]
    return [set(map(key, label_names(label))) for label in examples.labels]


def check_labels(held_out: Examples, schema: Schema) -> None:
    """Warn of labels that are not among the model's classes, and refuse a file that has only such labels."""
    if schema.task.has_classes:
        names = class_names(held_out)
        unseen = [name for name in names if schema.id_of(name) == UNSEEN]
        if unseen and len(unseen) == len(names):
            raise VLGBertError(
                f"{held_out.source} has labels such as {unseen[0]!r}, and none of the training labels, "
                f"{list(schema.classes[:10])}."
            )
        if unseen:
            fate = "are not scored" if schema.is_multi_label else "count as errors"
            log.warning(
                f"{held_out.source}: {len(unseen):,} label(s) are unseen in training, and {fate}: "
                f"{sorted(set(unseen))[:10]}."
            )


def check_held_out(held_out: Examples, train: Examples) -> None:
    """Warn of unseen labels, and of held-out texts that are in the training file too."""
    check_labels(held_out, train.schema)
    seen = set(map(plain_form, train.texts))
    if overlap := sum(plain_form(text) in seen for text in held_out.texts):
        log.warning(
            f"{held_out.source}: {overlap:,} of {len(held_out):,} texts also stand in the training file, "
            "so they are left out of the scores."
        )
