"""The terms of pretraining. Each module here is read, and its term is on where `--NAME_weight` is above 0."""

import importlib
import pkgutil

from vlgbert.pretraining.objective import PretrainingTerm


def all_terms() -> list[type[PretrainingTerm]]:
    modules = [importlib.import_module(found.name) for found in pkgutil.iter_modules(__path__, f"{__name__}.")]
    return [
        term for module in modules for term in PretrainingTerm.__subclasses__() if term.__module__ == module.__name__
    ]
