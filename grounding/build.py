"""`vlgbert ground`: from a vision model and WordNet to a finished table folder."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

import numpy as np

from vlgbert.errors import VLGBertError
from vlgbert.grounding.classes import class_name
from vlgbert.grounding.embeddings import extend_tokenizer
from vlgbert.grounding.senses import SenseChooser
from vlgbert.grounding.table import KIND, Entry, LookupTable
from vlgbert.grounding.vectors import Spread, class_weights, regularise
from vlgbert.grounding.vision import ClassVectors, class_vectors, hub_name
from vlgbert.grounding.vocabulary import Word, choose_words
from vlgbert.grounding.wordnet import ClassHierarchy, load_wordnet
from vlgbert.hub import cache, folders
from vlgbert.hub.cards import public_name, write_card
from vlgbert.hub.loading import load_bert_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import log, progress
from vlgbert.tokenization_vlgbert import Concept

DEFAULT_VISION_MODEL = "google/vit-base-patch16-224"
DEFAULT_TOKENIZER = "google-bert/bert-base-uncased"
_LISTED = 5


def ground(
    output_dir: str | Path,
    *,
    vision_model: str = DEFAULT_VISION_MODEL,
    tokenizer_name: str = DEFAULT_TOKENIZER,
    images: str | Path | None = None,
    max_words: int = 10_000,
    strength: float = 0.01,
    margin: float = 1.0,
    batch_size: int = 32,
    trust_remote_code: bool = False,
    overwrite: bool = False,
) -> LookupTable:
    """Build the lookup table and write it, with its tokenizer and dataset card, to `output_dir`.

    Args:
        vision_model: A transformers or timm model with an ImageNet-1k or -21k classifier.
        images: Take each class's mean feature over this folder, in place of its classifier row.
        max_words: How many words get token ids. Multi-word names come on top.
        strength: Lambda of Eq. 1.
        margin: Delta of Eq. 1.
    """
    if max_words < 1 or batch_size < 1 or not 0 <= strength < math.inf or not math.isfinite(margin):
        raise VLGBertError("--max_words and --batch_size must be at least 1, --strength at least 0, --margin finite.")
    with folders.claimed(output_dir, overwrite, inputs=[vision_model, tokenizer_name, images]):
        load_wordnet()
        tokenizer = load_bert_tokenizer(tokenizer_name)
        with progress(None, "Grounding", "stages", 4) as stages:
            classes = class_vectors(vision_model, images, batch_size, trust_remote_code)
            stages.update()
            words = find_words(classes, tokenizer.get_vocab(), max_words)
            stages.update()
            table = assemble(classes, words, Spread(), strength, margin)
            for entry, token_id in zip(
                table.entries, extend_tokenizer(tokenizer, [w.text for w in words]), strict=True
            ):
                entry["token_id"] = token_id
            table.settings.update(
                vision_model=public_name(hub_name(vision_model)),
                latent="mean image feature" if images else "classifier row",
                tokenizer=public_name(tokenizer_name),
                max_words=max_words,
            )
            tokenizer.concepts = table.concepts = _concepts(table, words)
            stages.update()
            by_hops = Counter(entry["hops"] for entry in table.entries if entry["token_id"] is not None)
            counts = {"words": by_hops.total(), "multi_word_names": len(words) - by_hops.total()}
            with folders.staged(output_dir) as scratch:
                table.write(scratch)
                tokenizer.save_pretrained(scratch)
                folders.finish(scratch, KIND, settings=table.settings, **counts, by_hops=sorted(by_hops.items()))
                write_card(scratch)
            stages.update()
    log.info(f"Grounded {counts['words']:,} words and {counts['multi_word_names']:,} multi-word names in {output_dir}.")
    return table


def default_table_folder() -> Path:
    models = [StoredModel(name).revision for name in (DEFAULT_VISION_MODEL, DEFAULT_TOKENIZER)]
    return cache.cache_folder("table", models, load_wordnet().get_version())


def cached_table() -> Path:
    """The default table's folder, built on first use. The lock lets every rank of a job ask at once."""
    folder = default_table_folder()
    with cache.building(folder):
        if not folders.is_finished(folder):
            log.info(f"Building the default lookup table, once, in {folder}.")
            for leftover in folder.glob("[!.]*"):
                leftover.unlink()
            ground(folder)
    return folder


def find_words(classes: ClassVectors, tokens: Collection[str], limit: int) -> list[Word]:
    hierarchy = ClassHierarchy(classes.imagenet_ids)
    words = choose_words(hierarchy, SenseChooser(hierarchy), tokens, limit)
    if not any(word.text.isalpha() for word in words):
        raise VLGBertError("No physical word lies near these classes in WordNet.")
    return words


def assemble(classes: ClassVectors, words: list[Word], spread: Spread, strength: float, margin: float) -> LookupTable:
    """The table of `words`, still without token ids and concepts."""
    synsets = sorted({word.synset for word in words})
    synset_by_word = {word.text.lower(): word.synset for word in words}
    weights = class_weights(ClassHierarchy(classes.imagenet_ids), synsets, synset_by_word, spread)
    raw = (weights @ classes.vectors).astype(np.float32)
    sources = [
        [
            classes.imagenet_ids[weights.indices[start + rank]]
            for rank in np.argsort(-weights.data[start:end], kind="stable")
        ]
        for start, end in zip(weights.indptr, weights.indptr[1:], strict=False)
    ]
    row_of = {synset: row for row, synset in enumerate(synsets)}
    rows = [row_of[word.synset] for word in words]
    entries: list[Entry] = [
        {
            "word": word.text,
            "token_id": None,
            "synset": word.synset.name(),
            "relation": word.relation,
            "hops": word.hops,
            "imagenet_ids": sources[row],
        }
        for word, row in zip(words, rows, strict=True)
    ]
    settings = {"classes": len(classes.imagenet_ids), "strength": strength, "margin": margin, "spread": asdict(spread)}
    return LookupTable(entries, raw[rows], regularise(raw, synsets, strength, margin)[rows], settings, {})


def _concepts(table: LookupTable, words: list[Word]) -> dict[str, Concept]:
    """What an explanation shows of each word that has a token. Neighbours are single words too."""
    rows = [row for row, entry in enumerate(table.entries) if entry["token_id"] is not None]
    singles = LookupTable([table.entries[row] for row in rows], table.raw[rows], table.vectors[rows], {}, {})
    neighbours = singles.all_neighbours([entry["word"] for entry in singles.entries], _LISTED)
    return {
        entry["word"].lower(): {
            "synset": entry["synset"],
            "definition": words[row].synset.definition(),
            "relation": entry["relation"],
            "hops": entry["hops"],
            "imagenet_classes": [class_name(source) for source in entry["imagenet_ids"][:_LISTED]],
            "neighbours": [word for word, _ in nearest],
        }
        for row, entry, nearest in zip(rows, singles.entries, neighbours, strict=True)
    }
