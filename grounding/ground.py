"""`vlgbert ground`: build the lookup table from a vision model and WordNet, and save it."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from nltk.corpus.reader.wordnet import Synset

from vlgbert.errors import VLGBertError
from vlgbert.grounding.blending import blended_vectors
from vlgbert.grounding.concepts import Vocabulary, add_concepts
from vlgbert.grounding.definitions import DefinitionEncoder
from vlgbert.grounding.embeddings import extend_tokenizer
from vlgbert.grounding.senses import SenseChooser
from vlgbert.grounding.sources import ClassifierWeights, ClassVectors, Control, MeanImageFeatures, VisionSource
from vlgbert.grounding.table import KIND, Entry, LookupTable
from vlgbert.grounding.vectors import ClassWeighting, class_weights, classes_by_weight, find_paths, regularise
from vlgbert.grounding.vision import ImageClassifier, hub_name
from vlgbert.grounding.vocabulary import choose_words
from vlgbert.grounding.wordnet import ClassHierarchy, load_wordnet
from vlgbert.hub import cache, folders
from vlgbert.hub.cards import public_name, write_card
from vlgbert.hub.loading import load_vlgbert_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import log, progress
from vlgbert.unused_flags import changed_arguments, check_flags

DEFAULT_VISION_MODEL = "timm/vit_base_patch16_224.augreg_in21k"
PAPER_VISION_MODEL = "google/vit-base-patch16-224"
DEFAULT_TOKENIZER = "google-bert/bert-base-uncased"
DEFAULT_TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CONTROLS = ("random", "text")
_MOST_LISTED_CLASSES = 20
_STEP = 2**-12  # The default table's numbers are multiples of this, so that its file compresses to a third.


def ground(
    output_dir: str | Path,
    *,
    vision_model: str | VisionSource | None = None,
    tokenizer_name: str = DEFAULT_TOKENIZER,
    text_model: str = DEFAULT_TEXT_MODEL,
    control: str | None = None,
    images: str | Path | None = None,
    max_words: int = 10_000,
    strength: float = 0.01,
    margin: float = 1.0,
    batch_size: int = 32,
    lookup_json: bool = False,
    trust_remote_code: bool = False,
    overwrite: bool = False,
) -> LookupTable:
    """Build the lookup table and write it, with its tokenizer and dataset card, to `output_dir`.

    Args:
        vision_model: A transformers or timm model with an ImageNet-1k or -21k classifier, or any `VisionSource`.
            By default it is ViT-B/16, with ImageNet-21k's classes, or with ImageNet-1k's for the paper's table.
        text_model: The encoder that embeds definitions. `"none"` gives the paper's table, which uses no definitions.
        control: Replace the class vectors by `"random"` ones, or by the `"text"` embeddings of their definitions.
        images: A folder of images. A class's vector is then its mean image feature, not its classifier weights.
        max_words: How many words get token ids. Multi-word names do not count towards this.
        strength: Lambda of Eq. 1.
        margin: Delta of Eq. 1.
        lookup_json: Also write the paper's JSON lookup, which is twice as large as all the rest. The paper's table
            always has it.
    """
    if max_words < 1 or batch_size < 1 or not 0 <= strength < math.inf or not math.isfinite(margin):
        raise VLGBertError(
            "--max_words and --batch_size must be at least 1, --strength at least 0, and --margin a finite number."
        )
    if control not in (None, *CONTROLS) or (control == "text" and text_model == "none"):
        raise VLGBertError("--control must be random or text, and text needs a --text_model.")
    rules = [
        (not images, "without --images", "batch_size"),
        (control, "with --control, which replaces the class vectors", "images"),
        (not isinstance(vision_model, str | Path | None), "with a VisionSource", "images"),
        (not strength, "with --strength 0", "margin"),
    ]
    check_flags(changed_arguments(ground, batch_size=batch_size, images=images, margin=margin), rules)
    is_paper = text_model == "none"
    vision_model = vision_model or _default_vision_model(text_model)
    named = vision_model if isinstance(vision_model, str | Path) else None
    with folders.claimed(output_dir, overwrite, inputs=[named, tokenizer_name, text_model, images]):
        load_wordnet()
        tokenizer = load_vlgbert_tokenizer(tokenizer_name)
        encode = None if is_paper else DefinitionEncoder(text_model)
        with progress(None, "Grounding", "stages", 4) as stages:
            source = vision_source(vision_model, images, batch_size, trust_remote_code)
            classes = ClassVectors.of(Control(source, encode if control == "text" else None) if control else source)
            stages.update()
            vocabulary = find_words(classes, tokenizer.get_vocab(), max_words, prefers_common=not is_paper)
            words = vocabulary.words
            stages.update()
            table = build_table(classes, vocabulary, ClassWeighting(), strength, margin, encode)
            token_ids = extend_tokenizer(tokenizer, [word.text for word in words])
            for entry, token_id in zip(table.entries, token_ids, strict=True):
                entry["token_id"] = token_id
            table.settings.update(
                vision_model=public_name(source.name),
                latent=source.latent,
                tokenizer=public_name(tokenizer_name),
                text_model=public_name(text_model),
                class_control=control,
                max_words=sum(entry["token_id"] is not None for entry in table.entries),  # WordNet may have fewer.
            )
            tokenizer.concepts, tokenizer.rivals = table.concepts, table.rivals
            stages.update()
            by_hops = Counter(entry["hops"] for entry in table.entries if entry["token_id"] is not None)
            counts = {"words": by_hops.total(), "multi_word_names": len(words) - by_hops.total()}
            with folders.staged(output_dir) as scratch:
                table.write(scratch)
                if lookup_json or is_paper:
                    table.write_lookup(scratch)
                tokenizer.save_pretrained(scratch)
                folders.finish(scratch, KIND, settings=table.settings, **counts, by_hops=sorted(by_hops.items()))
                write_card(scratch)
            stages.update()
    log.info(f"Grounded {counts['words']:,} words and {counts['multi_word_names']:,} multi-word names in {output_dir}.")
    return table


def vision_source(
    vision_model: str | Path | VisionSource,
    images: str | Path | None = None,
    batch_size: int = 32,
    trust_remote_code: bool = False,
) -> VisionSource:
    """Return the source of class vectors that a model's name, and perhaps a folder of pictures, stand for."""
    if not isinstance(vision_model, str | Path):
        return vision_model
    classifier = ImageClassifier(StoredModel(hub_name(str(vision_model))), trust_remote_code)
    return MeanImageFeatures(classifier, Path(images), batch_size) if images else ClassifierWeights(classifier)


def _default_vision_model(text_model: str) -> str:
    return PAPER_VISION_MODEL if text_model == "none" else DEFAULT_VISION_MODEL


def default_table_folder(
    text_model: str = DEFAULT_TEXT_MODEL, vision_model: str | None = None, control: str | None = None
) -> Path:
    """Return a table's folder in the cache, which depends on the versions of the models and of WordNet."""
    names = (hub_name(vision_model or _default_vision_model(text_model)), DEFAULT_TOKENIZER, text_model)
    models = [StoredModel(name).revision for name in names if name != "none"]
    return cache.cache_folder("table", models, control, load_wordnet().get_version())


def cached_table(
    text_model: str = DEFAULT_TEXT_MODEL, vision_model: str | None = None, control: str | None = None
) -> Path:
    """Return a table's folder, building it on first use. All the processes of a job may call this at once."""
    folder = default_table_folder(text_model, vision_model, control)
    with cache.building(folder):
        if not folders.is_finished(folder):
            log.info(f"Building the lookup table, once, in {folder}.")
            ground(folder, vision_model=vision_model, text_model=text_model, control=control)
    return folder


def find_table(grounding: str | Path | None) -> str | Path:
    """Return the table that --grounding stands for, building it first if that names a kind or a vision model."""
    if grounding is None or grounding == "paper":
        return cached_table("none") if grounding else cached_table()
    if grounding in CONTROLS:
        return cached_table(control=str(grounding))
    return cached_table(vision_model=str(grounding)) if _is_model(str(grounding)) else grounding


def _is_model(name: str) -> bool:
    """Return whether a name is a model's. A table is a folder with a manifest, or a dataset on the Hub."""
    if Path(name).exists():
        return Path(name, "config.json").exists() and not folders.is_finished(name)
    try:
        return bool(StoredModel(hub_name(name)).config)
    except VLGBertError:
        return False


def find_words(classes: ClassVectors, tokens: Collection[str], limit: int, prefers_common: bool) -> Vocabulary:
    """Return up to `limit` physical words near the classes in WordNet, including the plurals among `tokens`."""
    hierarchy = ClassHierarchy(classes.imagenet_ids)
    chooser = SenseChooser(hierarchy)
    words = choose_words(hierarchy, chooser, tokens, limit, prefers_common)
    if not any(word.text.isalpha() for word in words):
        raise VLGBertError("No physical word lies near these classes in WordNet.")
    return Vocabulary(words, hierarchy, chooser)


def build_table(
    classes: ClassVectors,
    vocabulary: Vocabulary,
    spread: ClassWeighting,
    strength: float,
    margin: float,
    encode: Callable[[Sequence[Synset]], np.ndarray] | None = None,
) -> LookupTable:
    """Return the lookup table of the vocabulary's words, still without token ids.

    Args:
        encode: Embeds the definitions of synsets. Without it the vectors are means of class vectors, as in the paper.
    """
    words, hierarchy, senses = vocabulary.words, vocabulary.hierarchy, vocabulary.physical_senses()
    paths = find_paths(hierarchy, senses, {word.text.lower(): word.synset for word in words}, spread)
    if encode:
        raw = _rounded(blended_vectors(paths, classes.vectors, encode(senses)))
        below = [indices[:_MOST_LISTED_CLASSES] for indices in classes_by_weight(paths.to_classes)]
        listed = [below[ancestor] for ancestor in paths.nearest_ancestors]
    else:
        weights = class_weights(paths)
        raw, listed = weights @ classes.vectors, list(classes_by_weight(weights))
    raw_by_sense = dict(zip(senses, raw.astype(np.float32), strict=True))

    usual_senses = sorted({word.synset for word in words})
    regularised = regularise(np.array([raw_by_sense[sense] for sense in usual_senses]), usual_senses, strength, margin)
    vector_by_sense = dict(zip(usual_senses, _rounded(regularised) if encode else regularised, strict=True))

    source_classes = {
        sense: [classes.imagenet_ids[index] for index in indices] for sense, indices in zip(senses, listed, strict=True)
    }
    entries = [
        Entry(
            word=word.text,
            token_id=None,
            synset=word.synset.name(),
            relation=word.relation,
            hops=word.hops,
            imagenet_ids=source_classes[word.synset],
        )
        for word in words
    ]
    table = LookupTable(
        entries,
        raw=np.array([raw_by_sense[word.synset] for word in words]),
        vectors=np.array([vector_by_sense[word.synset] for word in words]),
        settings={
            "classes": len(classes.imagenet_ids),
            "strength": strength,
            "margin": margin,
            "spread": asdict(spread),
        },
        concepts={},
        other_senses={sense.name(): raw_by_sense[sense] for sense in senses if sense not in vector_by_sense},
    )
    add_concepts(table, vocabulary, source_classes, shows_cousins=not encode)
    return table


def _rounded(vectors: np.ndarray) -> np.ndarray:
    return np.round(vectors / _STEP) * _STEP
