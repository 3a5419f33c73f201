"""Match a vision model's labels, or a user's folder names, to ImageNet classes."""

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
    """Return each ImageNet class's names, separated by commas, by its id."""
    return {
        **ImageNetInfo("imagenet-21k-goog").label_descriptions(as_dict=True),
        **ImageNetInfo("imagenet-1k").label_descriptions(as_dict=True),
    }


@cache
def _imagenet_1k() -> frozenset[str]:
    return frozenset(ImageNetInfo("imagenet-1k").label_names())


def is_in_imagenet_1k(imagenet_id: str) -> bool:
    return imagenet_id in _imagenet_1k()


def _normalise(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip().lower()


def class_name(imagenet_id: str) -> str:
    """Return the first name of an ImageNet class."""
    return _descriptions()[imagenet_id].split(",")[0]


def matching_classes(labels: Sequence[str], imagenet_ids: Sequence[str]) -> list[list[str]]:
    """Return, for each label, those of `imagenet_ids` that it names.

    A label may be an id. Otherwise it is compared with the classes' first names, then with their whole descriptions,
    and then with their other names.
    """
    by_description, by_first_name, by_any_name = (defaultdict(list) for _ in range(3))
    for imagenet_id in imagenet_ids:
        description = _normalise(_descriptions()[imagenet_id])
        by_description[description].append(imagenet_id)
        by_first_name[description.split(",")[0]].append(imagenet_id)
        for lemma in set(description.split(", ")):
            by_any_name[lemma].append(imagenet_id)
    known_ids = set(imagenet_ids)
    matches = []
    for label in map(_normalise, labels):
        if match := _IMAGENET_ID.match(label):
            matches.append([match.group()] if match.group() in known_ids else [])
        else:
            matches.append(by_first_name.get(label) or by_description.get(label) or by_any_name.get(label) or [])
    return matches


def identify_classes(labels: Sequence[str], model_name: str) -> list[str | None]:
    """Return the ImageNet id of each of a classifier's labels, or None where a label is ambiguous or unknown."""
    standard_order: list[str | None] = []
    if subset := infer_imagenet_subset({"num_classes": 1000 if len(labels) == 1001 else len(labels)}):
        ids = ImageNetInfo(subset).label_names()
        standard_order = [None] * (len(labels) - len(ids)) + list(ids)  # TensorFlow ports put "background" first.
    elif not all(_IMAGENET_ID.match(label) for label in labels):
        raise VLGBertError(
            f"{model_name} has no ImageNet head: it has {len(labels)} labels, such as {labels[0]!r}. "
            "Choose a model that classifies ImageNet-1k or -21k, such as google/vit-base-patch16-224."
        )
    matches = matching_classes(labels, list(filter(None, standard_order)) or list(_descriptions()))
    identified = [options[0] if len(options) == 1 else None for options in matches]
    in_standard_place = sum(standard in options for standard, options in zip(standard_order, matches, strict=False))
    if in_standard_place > 0.9 * len(labels):
        # The labels are in the standard order, so position decides between classes that share a name ("crane").
        identified = [by_name or standard for by_name, standard in zip(identified, standard_order, strict=True)]
    unclear = [label for label, imagenet_id in zip(labels, identified, strict=True) if not imagenet_id]
    if len(unclear) > len(labels) / 2:
        raise VLGBertError(
            f"Cannot check the class order of {model_name}: labels such as {unclear[0]!r} name no ImageNet class. "
            "Put class names or WordNet ids in `id2label` of its config.json."
        )
    if unclear:
        log.warning(
            f"Left out {len(unclear)} of {model_name}'s labels, because they do not name exactly one ImageNet class: "
            f"{unclear[:5]}"
        )
    return identified
