"""Load tokenizers and PyTorch models by name, with the installed classes and one-line errors."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.models.auto.tokenization_auto import get_tokenizer_config

from vlgbert.architectures_vlgbert import BACKBONES
from vlgbert.configuration_vlgbert import VLGBertConfig
from vlgbert.errors import VLGBertError
from vlgbert.hub.stored import StoredModel, loading, split_revision
from vlgbert.tokenization_vlgbert import VLGBertTokenizer

_NARROWEST_IN_BFLOAT16 = 256
# A folder, a Hub id with or without `@revision`, or an open model, whose files all come from one version.
Source = str | Path | StoredModel


def _name(source: Source) -> str:
    return source.name if isinstance(source, StoredModel) else str(source)


@contextmanager
def located(source: Source) -> Iterator[dict[str, str | None]]:
    """Yield the arguments with which any `from_pretrained` finds `source`, and turn its failure into one line."""
    name, revision = source.location if isinstance(source, StoredModel) else split_revision(source)
    with loading(_name(source)):
        yield {"pretrained_model_name_or_path": name, **({"revision": revision} if revision else {})}
    if isinstance(source, StoredModel):
        source.check_unchanged()


def load_model(model_class: type[PreTrainedModel], name: Source, **options: object) -> tuple[PreTrainedModel, set[str]]:
    """Return a model, and the names of the weights that its checkpoint did not supply."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # New heads are expected, so the table of missing weights is noise.
    try:
        with located(name) as where:
            # On a GPU, transformers would fetch compiled kernels from the Hub mid-run, and fail where it cannot.
            model, report = model_class.from_pretrained(**where, output_loading_info=True, use_kernels=False, **options)
    finally:
        transformers.logging.set_verbosity(verbosity)
    return model, {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}


def check_loaded(name: Source, new: Iterable[str], needed: tuple[str, ...] = ("",)) -> None:
    """Refuse a checkpoint if any of the `new` weights, which it did not supply, starts with one of `needed`.

    A missing pooler is accepted, since many checkpoints lack one and few uses need it.
    """
    if missing := sorted(key for key in new if key.startswith(needed) and "pooler" not in key):
        raise VLGBertError(
            f"{_name(name)} lacks {len(missing)} of its weights, such as {missing[0]}, "
            "or has them under other names or sizes."
        )


def load_complete(model_class: type[PreTrainedModel], name: Source, **options: object) -> PreTrainedModel:
    """Return a model, and refuse a checkpoint that lacks any of its weights but the pooler's."""
    model, new = load_model(model_class, name, **options)
    check_loaded(name, new)
    return model


def choose_device(name: str | None) -> torch.device:
    """Return the named device, or by default CUDA if it is available and else the CPU."""
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError) as error:
        raise VLGBertError(f"Cannot use the device {name!r}. Try cpu or cuda.") from error


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the device supports bfloat16 natively. Emulated bfloat16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def gains_from_bfloat16(device: torch.device, stored: StoredModel | None) -> bool:
    """Return whether bfloat16 makes this model faster. In a narrow model, the conversions cost more than it saves."""
    return has_bfloat16(device) and (stored is None or stored.width >= _NARROWEST_IN_BFLOAT16)


def load_vlgbert_tokenizer(name: Source) -> VLGBertTokenizer:
    """Return the tokenizer of a backbone, a checkpoint or a lookup table as a `VLGBertTokenizer`."""
    prefix = {"prefix": name.prefix} if isinstance(name, StoredModel) and name.prefix else {}
    with located(name) as where:
        stated = get_tokenizer_config(**where).get("tokenizer_class")
        kind = stated or PreTrainedConfig.get_config_dict(**where)[0].get("model_type", "bert")
        if kind.lower().removeprefix("vlg").startswith("bert"):
            tokenizer = VLGBertTokenizer.from_pretrained(**where, **prefix)
        else:
            stock = AutoTokenizer.from_pretrained(**where)
            kept = {"model_input_names": stock.model_input_names, "model_max_length": stock.model_max_length}
            tokenizer = VLGBertTokenizer(
                tokenizer_object=stock.backend_tokenizer, as_stored=True, **stock.special_tokens_map, **kept, **prefix
            )
    has_special_tokens = all(getattr(tokenizer, f"{role}_token") for role in ("cls", "sep", "pad", "unk", "mask"))
    vocabulary = tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False)
    if not has_special_tokens or not any(tokenizer.as_stored or token.startswith("##") for token in vocabulary):
        raise VLGBertError(
            f"{_name(name)} has no encoder's tokenizer: a vocabulary, and tokens such as [CLS] and [MASK]."
        )
    # Some checkpoints store a fixed padding and truncation, and each stores how it was last loaded.
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.no_truncation()
    for setting in ("is_local", "local_files_only"):
        tokenizer.init_kwargs.pop(setting, None)
    return tokenizer


def load_tokenizer(name: Source, trust_remote_code: bool = False) -> PreTrainedTokenizerBase:
    """Return any checkpoint's tokenizer, in its own class unless it needs a prefix. It needs no model beside it."""
    if isinstance(name, StoredModel) and name.prefix and name.backbone in BACKBONES:
        return load_vlgbert_tokenizer(name)
    with located(name) as where:
        is_ours = get_tokenizer_config(**where).get("tokenizer_class") == VLGBertTokenizer.__name__
        if is_ours or PreTrainedConfig.get_config_dict(**where)[0].get("model_type") == "vlgbert":
            return load_vlgbert_tokenizer(name)
        return AutoTokenizer.from_pretrained(**where, trust_remote_code=trust_remote_code)


def load_config(stored: StoredModel) -> PreTrainedConfig:
    """Return a stored model's configuration, without running any of its code."""
    with located(stored) as where:
        return (VLGBertConfig if stored.is_ours else AutoConfig).from_pretrained(**where)
