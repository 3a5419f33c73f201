"""The data of a pretraining run: parsed sentences and pairs, for training and for validation."""

from collections.abc import Sequence
from dataclasses import dataclass

from transformers import TrainingArguments

from vlgbert.corpora.formats.treebanks import Sentence, one_scheme
from vlgbert.corpora.language import ENGLISH, guess_language
from vlgbert.errors import VLGBertError
from vlgbert.hub import folders
from vlgbert.hub.cards import public_name
from vlgbert.logs import log
from vlgbert.multimodal.features import FeatureStore
from vlgbert.pretraining.objective import Objective
from vlgbert.pretraining.paired.pair_data import PairData
from vlgbert.pretraining.paired.pairs import Pairs
from vlgbert.pretraining.tree_data import BUILT_IN_SENTENCES, TreeData, built_in_text
from vlgbert.syntax.shards import Corpus


@dataclass
class PretrainingData:
    """Holds the data's settings. `open_text` and `open_pairs` then load the data into the last five fields.

    Args:
        max_samples: The most training sentences, and the most pictures or videos.
        is_dry_run: Load only enough to time a few steps.
    """

    text: TreeData
    paired: PairData
    objective: Objective
    args: TrainingArguments
    max_samples: int | None = None
    is_dry_run: bool = False
    corpus: Corpus | None = None
    validation: Corpus | None = None
    pairs: Pairs | None = None
    validation_pairs: Pairs | None = None
    vision_revision: object = None

    def __post_init__(self) -> None:
        objective = self.objective
        needs_pairs = objective.joins_pairs or objective.contrastive_weight or objective.text_only
        if needs_pairs and not self.paired.pairs:
            raise VLGBertError("This run learns from texts paired with pictures or videos. Name them with --pairs.")
        if self.paired.pairs and not needs_pairs:
            raise VLGBertError("Nothing in this recipe reads --pairs. Add --contrastive_weight 1, or --joins_pairs.")
        if not (self.text.has_text or self.text.built_in_text or self.paired.pairs):
            raise VLGBertError(
                "No text to train on. Name it with --train_file or --dataset_name, or try --built_in_text."
            )

    @property
    def reads_built_in_text(self) -> bool:
        """Whether WordNet's sentences are the text. A run on pairs uses them too, if it trains a parser."""
        return not self.text.has_text and bool(self.text.built_in_text or self.objective.syntax_weight)

    def open_text(self) -> None:
        """Load the corpora, parsing them if necessary, and check the pairs.

        The pairs are loaded later, because the lookup table decides which vision model encodes them.
        """
        self.paired.check()
        state = self.args.distributed_state
        if self.reads_built_in_text:
            log.info("There is no --train_file, so the text is WordNet's example sentences, parsed by spaCy.")
            self.text.train_file = [str(built_in_text(BUILT_IN_SENTENCES))]
        # Parsing can take days. With --max_steps, a dry run need not know the corpus's size, so one shard is enough.
        max_shards = 1 if self.is_dry_run and self.args.max_steps > 0 else None
        self.corpus = self.text.training_corpus(state, max_shards)
        self.validation = self.text.validation_corpus(state)
        if self.corpus and self.validation and self.objective.syntax_weight:
            one_scheme({"the training corpus": self.corpus.scheme, "--validation_file": self.validation.scheme})

    def open_pairs(self, vision_model: str | None) -> None:
        """Load the pairs, computing the visual features that are not yet cached."""
        paired, args = self.paired, self.args
        store = FeatureStore(vision_model, args.device, paired.trust_remote_code)
        self.vision_revision = store.revision
        if self.is_dry_run:
            self.pairs = paired.open_for_timing(store, args, self.max_samples)
            return
        self.pairs = paired.open("train", store, args, self.max_samples)
        if paired.validation_pairs:
            self.validation_pairs = paired.open("dev", store, args)

    @property
    def sentences(self) -> Sequence[Sentence]:
        """The training sentences."""
        if not self.corpus:
            return ()
        return self.corpus.sentences.select(range(len(self.corpus.sentences))[: self.max_samples])

    @property
    def language(self) -> str:
        """The language of the training text, guessed from a sample."""
        if not self.corpus:
            return ENGLISH
        return guess_language([" ".join(sentence["words"]) for sentence in self.corpus.sample(200)])

    @property
    def inputs_per_epoch(self) -> float:
        """The approximate number of inputs in an epoch."""
        return len(self.sentences) / self.objective.sentences_per_input + len(self.pairs.captions if self.pairs else ())

    @property
    def sample_count(self) -> int:
        """The number of training sentences or of pictures and videos, whichever is larger."""
        return max(len(self.sentences), len({scene.file for scene in self.pairs.visual_inputs}) if self.pairs else 0)

    @property
    def digests(self) -> list[str]:
        """Digests of the training data's content."""
        digests = self.corpus.digests if self.corpus else []
        if not self.pairs:
            return digests
        scenes = [(scene.file.name, scene.start, scene.stop) for scene in self.pairs.visual_inputs]
        return [
            *digests,
            folders.digest([scenes, [(caption.text, caption.visual_input) for caption in self.pairs.captions]]),
        ]

    def summary(self) -> dict[str, object]:
        """Return what the card says about the training data."""
        corpus, pairs = self.corpus, self.pairs
        summary = {
            "sources": corpus.sources if corpus else [],
            "sentences": len(self.sentences),
            "parsers": corpus.parsers if corpus else [],
        }
        if pairs:
            names = list(map(public_name, self.paired.pairs or ()))
            summary["pairs"] = {"sources": names, "texts": len(pairs.captions), "scenes": len(pairs.visual_inputs)}
        return summary

    @property
    def validation_sources(self) -> list[str]:
        """The public names of the validation files."""
        names = map(public_name, self.paired.validation_pairs or ())
        return [*(self.validation.sources if self.validation else ()), *names]
