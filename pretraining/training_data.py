"""All that a pretraining run reads: sentences with trees, pairs, and the held-out ones of each."""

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
class Sources:
    """`most` limits the training sentences, and the pictures or videos. A `taste` is enough to time a few steps."""

    text: TreeData
    paired: PairData
    objective: Objective
    args: TrainingArguments
    most: int | None = None
    taste: bool = False
    corpus: Corpus | None = None
    validation: Corpus | None = None
    pairs: Pairs | None = None
    validation_pairs: Pairs | None = None
    vision_revision: object = None

    def __post_init__(self) -> None:
        objective = self.objective
        needs_pairs = objective.joins_pairs or objective.contrastive_weight or objective.text_only
        if needs_pairs and not self.paired.pairs:
            raise VLGBertError("This run learns from pictures or videos with texts. Name them with --pairs.")
        if self.paired.pairs and not needs_pairs:
            raise VLGBertError("Nothing in this recipe reads --pairs. Add --contrastive_weight 1, or --joins_pairs.")
        if not self.text.has_text and not self.paired.pairs:
            raise VLGBertError("No text to train on. Name it with --train_file or --dataset_name.")

    def open_text(self) -> None:
        """Pairs are only checked, since the table has yet to say which model sees them."""
        self.paired.check()
        state = self.args.distributed_state
        if self.objective.syntax_weight and not self.text.has_text:
            log.info("No --train_file, so the trees are spaCy's, of WordNet's example sentences.")
            self.text.train_file = [str(built_in_text(BUILT_IN_SENTENCES))]
        # With a stated number of steps, timing needs no more than a taste of a corpus that takes days to parse.
        self.corpus = self.text.training_corpus(state, 1 if self.taste and self.args.max_steps > 0 else None)
        self.validation = self.text.validation_corpus(state)
        if self.corpus and self.validation and self.objective.syntax_weight:
            one_scheme({"the training corpus": self.corpus.scheme, "--validation_file": self.validation.scheme})

    def open_pairs(self, vision_model: str | None) -> None:
        paired, args = self.paired, self.args
        store = FeatureStore(vision_model, args.device, paired.trust_remote_code)
        self.vision_revision = store.revision
        self.pairs = (
            paired.taste(store, args, self.most) if self.taste else paired.open("train", store, args, self.most)
        )
        if paired.validation_pairs and not self.taste:
            self.validation_pairs = paired.open("dev", store, args)

    @property
    def sentences(self) -> Sequence[Sentence]:
        return self.corpus.sentences.select(range(len(self.corpus.sentences))[: self.most]) if self.corpus else ()

    @property
    def language(self) -> str:
        return guess_language([" ".join(own["words"]) for own in self.corpus.sample(200)]) if self.corpus else ENGLISH

    @property
    def inputs(self) -> float:
        """About how many an epoch has."""
        return len(self.sentences) / self.objective.sentences_per_input + len(self.pairs.captions if self.pairs else ())

    @property
    def samples(self) -> int:
        """The larger of the two counts that `most` limits."""
        return max(len(self.sentences), len({scene.file for scene in self.pairs.scenes}) if self.pairs else 0)

    @property
    def digests(self) -> list[str]:
        """What changes when the training data does."""
        digests = self.corpus.digests if self.corpus else []
        if not self.pairs:
            return digests
        scenes = [(scene.file.name, scene.start, scene.stop) for scene in self.pairs.scenes]
        return [*digests, folders.digest([scenes, [(own.text, own.scene) for own in self.pairs.captions]])]

    def described(self) -> dict[str, object]:
        """For the card."""
        corpus, pairs = self.corpus, self.pairs
        found = {
            "sources": corpus.sources if corpus else [],
            "sentences": len(self.sentences),
            "parsers": corpus.parsers if corpus else [],
        }
        if pairs:
            names = list(map(public_name, self.paired.pairs or ()))
            found["pairs"] = {"sources": names, "texts": len(pairs.captions), "scenes": len(pairs.scenes)}
        return found

    @property
    def held_out(self) -> list[str]:
        names = map(public_name, self.paired.validation_pairs or ())
        return [*(self.validation.sources if self.validation else ()), *names]
