"""The pairs of a pretraining run: their flags, and the way from users' files to `Pairs`."""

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

_TASTE = 32


@dataclass
class PairData:
    pairs: list[str] | None = flag(None, "Pictures or videos with texts: folders, tables, COCO captions, Hub datasets.")
    validation_pairs: list[str] | None = flag(None, "Held-out ones, to score matching on.")
    image_column: str | None = flag(None, "Where their tables keep the picture, if that is not obvious.")
    caption_column: str | None = flag(None, "Where they keep its texts.")
    vision_model: str | None = flag(None, "The classifier or detector that sees them. By default the table's.")
    trust_remote_code: bool = flag(False, "Run the code that the vision model brings.")

    def __post_init__(self) -> None:
        self.pairs, self.validation_pairs = as_list(self.pairs), as_list(self.validation_pairs)
        if self.validation_pairs and not self.pairs:
            raise VLGBertError("--validation_pairs needs --pairs.")

    def check(self) -> None:
        """Read the start of each source, so that a wrong name or column is told before any long work."""
        for split, sources in (("train", self.pairs), ("dev", self.validation_pairs)):
            for source in sources or ():
                if not any(
                    pair.texts for pair in PairReader(split, self.image_column, self.caption_column).read(source)
                ):
                    raise VLGBertError(f"{source} holds no picture or video with a text.")

    def _read(self, split: str, most: int | None, reports: bool = True) -> Iterator[Pair]:
        sources, silent = self.pairs if split == "train" else self.validation_pairs, []
        for pair in islice(PairReader(split, self.image_column, self.caption_column).read(sources or ()), most):
            if pair.texts:
                yield pair
            elif reports:
                silent.append(pair.seen.name)
        report_skipped("that have no text", silent)

    def open(self, split: str, store: FeatureStore, args: TrainingArguments, most: int | None = None) -> Pairs:
        """Each rank computes its share of the features, and then all read the whole."""
        if args.world_size > 1:
            for _ in store.each(
                islice(self._read(split, most, False), args.process_index, None, args.world_size), False
            ):
                pass
            args.distributed_state.wait_for_everyone()
        pairs = Pairs.collect(store.each(self._read(split, most)))
        if len(pairs.scenes) < 2:
            flag_name = "--pairs" if split == "train" else "--validation_pairs"
            raise VLGBertError(
                f"{flag_name} needs two readable pictures or stretches of video, and has {len(pairs.scenes)}."
            )
        log.info(f"The {split} split: {len(pairs.captions):,} texts of {len(pairs.scenes):,} pictures or clips.")
        return pairs

    def taste(self, store: FeatureStore, args: TrainingArguments, most: int | None) -> Pairs:
        """For timing: the first few, repeated to the length of all."""
        pairs = self.open("train", store, args, min(most or _TASTE, _TASTE))
        count = sum(len(pair.texts) for pair in self._read("train", most, False))
        pairs.captions = list(islice(cycle(pairs.captions), count))
        return pairs
