"""Read a dataset from the Hugging Face Hub."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from vlgbert.corpora.records import Record, Table
from vlgbert.errors import VLGBertError, first_line, hub_failure

if TYPE_CHECKING:
    from datasets import Dataset


def load_hub_dataset(name: str, config: str | None = None, streaming: bool = False) -> Mapping[str, "Dataset"]:
    """Return the splits of the dataset `name`, which may be written as `name:config@revision`."""
    import datasets

    match = re.fullmatch(r"([^:@]*)(?::([^@]+))?(?:@(.+))?", name)
    path, written_config, revision = match.groups() if match and not Path(name).exists() else (name, None, None)
    try:
        return datasets.load_dataset(path, config or written_config, revision=revision, streaming=streaming)
    except Exception as error:  # Network, Hub and builder errors share no base class.
        raise VLGBertError(f"Cannot load the dataset {name} ({hub_failure(error) or first_line(error)}).") from error


def hub_table(name: str, splits: Mapping[str, "Dataset"], split: str) -> Table:
    """Return one split of a loaded dataset as a table."""
    if split not in splits:
        raise VLGBertError(f"The dataset {name} has no split {split!r}. Its splits are {list(splits)}.")
    dataset = splits[split]
    rows, features = enumerate(dataset, start=1), dataset.features.to_dict() if dataset.features else {}
    return Table(f"{name} ({split})", list(features), rows, class_label_names(features))


def class_label_names(features: Record) -> dict[str, list[str]]:
    """Return the class names of each `ClassLabel` column, from the features as `datasets` stores them."""
    names = {}
    for column, feature in features.items():
        # A list of labels describes its items inside it.
        item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(item, dict) and item.get("_type") == "ClassLabel":
            names[column] = item["names"]
    return names
