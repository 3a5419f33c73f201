"""Work out which ImageNet class each of a model's labels, or a user's folder names, stands for."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from timm.data import ImageNetInfo, infer_imagenet_subset

from vlgbert.errors import VLGBertError
from vlgbert.logs import log

_IMAGENET_ID = re.compile(r"n\d{8}(?!\d)")


@cache
def _descriptions() -> dict[str, str]:
    return {
        **ImageNetInfo("imagenet-21k-goog").label_descriptions(as_dict=True),
        **ImageNetInfo("imagenet-1k").label_descriptions(as_dict=True),
    }


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip().lower()


def class_name(imagenet_id: str) -> str:
    return _descriptions()[imagenet_id].split(",")[0]


def candidates(labels: Sequence[str], imagenet_ids: Sequence[str]) -> list[list[str]]:
    """For each label, those of `imagenet_ids` that it names: by id, else in full, else by a first or any lemma."""
    in_full, by_first, by_any = (defaultdict(list) for _ in range(3))
    for imagenet_id in imagenet_ids:
        description = _plain(_descriptions()[imagenet_id])
        in_full[description].append(imagenet_id)
        by_first[description.split(",")[0]].append(imagenet_id)
        for lemma in set(description.split(", ")):
            by_any[lemma].append(imagenet_id)
    known = set(imagenet_ids)
    found = []
    for label in map(_plain, labels):
        if match := _IMAGENET_ID.match(label):
            found.append([match.group()] if match.group() in known else [])
        else:
            found.append(by_first.get(label) or in_full.get(label) or by_any.get(label) or [])
    return found


def identify_classes(labels: Sequence[str], model_name: str) -> list[str | None]:
    """The ImageNet id of each output of a classifier, read from its labels. None where a label is unclear."""
    standard: list[str | None] = []
    if subset := infer_imagenet_subset({"num_classes": 1000 if len(labels) == 1001 else len(labels)}):
        standard = list(ImageNetInfo(subset).label_names())
        standard = [None] * (len(labels) - len(standard)) + standard  # TensorFlow ports put "background" first.
    elif not all(_IMAGENET_ID.match(label) for label in labels):
        raise VLGBertError(
            f"{model_name} has no ImageNet head: it has {len(labels)} labels, such as {labels[0]!r}. "
            "Choose a model that classifies ImageNet-1k or -21k, such as google/vit-base-patch16-224."
        )
    named = candidates(labels, [known for known in standard if known] or list(_descriptions()))
    identified = [options[0] if len(options) == 1 else None for options in named]
    if standard and sum(usual in options for usual, options in zip(standard, named, strict=True)) > 0.9 * len(labels):
        # The order is the usual one, so position settles the names that two classes share ("crane").
        identified = [found or usual for found, usual in zip(identified, standard, strict=True)]
    unclear = [label for label, found in zip(labels, identified, strict=True) if not found]
    if len(unclear) > len(labels) / 2:
        raise VLGBertError(
            f"Cannot check the class order of {model_name}: labels such as {unclear[0]!r} name no ImageNet class. "
            "Put class names or WordNet ids in `id2label` of its config.json."
        )
    if unclear:
        log.warning(
            f"Left out {len(unclear)} of {model_name}'s labels that name no single ImageNet class: {unclear[:5]}"
        )
    return identified
