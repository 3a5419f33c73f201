"""Read the user's texts with their pictures or videos into `Pairs`."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice

from transformers import TrainingArguments

from vlgbert.corpora.files import as_list
from vlgbert.corpora.pictures import report_skipped
from vlgbert.errors import VLGBertError
from vlgbert.logs import log
from vlgbert.multimodal.features import FeatureStore
from vlgbert.multimodal.pair_reader import Pair, PairReader
from vlgbert.pretraining.paired.pairs import Pairs
from vlgbert.training.flags import flag

_PAIRS_FOR_TIMING = 32


@dataclass
class PairData:
    """The settings that name the pairs and say how to read them."""

    pairs: list[str] | None = flag(
        None, "Texts paired with pictures or videos: folders, tables, COCO captions or Hub datasets."
    )
    validation_pairs: list[str] | None = flag(None, "Held-out pairs, on which matching is scored.")
    image_column: str | None = flag(
        None, "The column of a table of pairs that holds the picture, if it is not obvious."
    )
    caption_column: str | None = flag(None, "The column that holds the picture's texts, if it is not obvious.")
    vision_model: str | None = flag(
        None, "The image classifier or detector that encodes the pictures. If unset, the lookup table's is used."
    )
    trust_remote_code: bool = flag(False, "Allow the vision model to run its own code.")

    def __post_init__(self) -> None:
        self.pairs, self.validation_pairs = as_list(self.pairs), as_list(self.validation_pairs)
        if self.validation_pairs and not self.pairs:
            raise VLGBertError("--validation_pairs needs --pairs.")

    def check(self) -> None:
        """Read the start of each source, so that a wrong name or column is reported before any long work."""
        for split, sources in (("train", self.pairs), ("dev", self.validation_pairs)):
            for source in sources or ():
                if not any(pair.texts for pair in self._reader(split).read(source)):
                    raise VLGBertError(f"{source} holds no picture or video with a text.")

    def _reader(self, split: str) -> PairReader:
        return PairReader(split, self.image_column, self.caption_column)

    def _read(self, split: str, limit: int | None, warns: bool = True) -> Iterator[Pair]:
        """Yield those of the first `limit` pictures or videos that have a text, and warn about the others."""
        sources = self.pairs if split == "train" else self.validation_pairs
        without_text = []
        for pair in islice(self._reader(split).read(sources or ()), limit):
            if pair.texts:
                yield pair
            elif warns:
                without_text.append(pair.media.name)
        report_skipped("that have no text", without_text)

    def open(self, split: str, store: FeatureStore, args: TrainingArguments, limit: int | None = None) -> Pairs:
        """Return a split's pairs. Each rank first caches its share of the features, and then reads them all."""
        if args.world_size > 1:
            share = islice(self._read(split, limit, warns=False), args.process_index, None, args.world_size)
            for _ in store.with_features(share, False):
                pass
            args.distributed_state.wait_for_everyone()
        pairs = Pairs.collect(store.with_features(self._read(split, limit)))
        if len(pairs.visual_inputs) < 2:
            flag_name = "--pairs" if split == "train" else "--validation_pairs"
            raise VLGBertError(
                f"{flag_name} needs at least two readable pictures or clips, but has {len(pairs.visual_inputs)}."
            )
        log.info(
            f"The {split} split has {len(pairs.captions):,} texts of {len(pairs.visual_inputs):,} pictures or clips."
        )
        return pairs

    def open_for_timing(self, store: FeatureStore, args: TrainingArguments, limit: int | None) -> Pairs:
        """Return the first few training pairs, repeated to the size of the whole split, for a dry run."""
        pairs = self.open("train", store, args, min(limit or _PAIRS_FOR_TIMING, _PAIRS_FOR_TIMING))
        count = sum(len(pair.texts) for pair in self._read("train", limit, warns=False))
        pairs.captions = list(islice(cycle(pairs.captions), count))
        return pairs
