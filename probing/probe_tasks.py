"""Load the probing tasks by name, reading and checking their data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from vlgbert.corpora import documents
from vlgbert.corpora.files import Paths, as_list, expand
from vlgbert.corpora.formats import treebanks
from vlgbert.errors import VLGBertError
from vlgbert.grounding.table import LookupTable
from vlgbert.hub.loading import choose_device
from vlgbert.probing.attention import AttentionTask
from vlgbert.probing.bigrams import Thresholds, mine_bigrams
from vlgbert.probing.composition import CompositionTask
from vlgbert.probing.edges import EdgeTask
from vlgbert.probing.fitting import sample
from vlgbert.probing.measures import Task
from vlgbert.probing.norms import ProfileTask, ThingsTask
from vlgbert.probing.piqa import SCHEDULES, PiqaTask
from vlgbert.probing.readers.judgements import read_piqa, read_rated_pairs
from vlgbert.probing.readers.norm_files import read_attributes, read_properties, read_things
from vlgbert.probing.readers.span_tasks import EDGE_TASKS, read_span_task
from vlgbert.probing.similarity import SimilarityTask
from vlgbert.probing.words import HALVES, ScoredWords
from vlgbert.unused_flags import Rule

_WORD_TASKS = ("similarity", "things", "cslb", "coda", "vicomte")
TASKS = ("piqa", *EDGE_TASKS, "composition", "attention", *_WORD_TASKS)
_ADJECTIVES_FILE = "adjectives.txt"


@dataclass
class TaskSettings:
    """The tasks' settings, which `vlgbert probe --help` describes. The bigram thresholds are Yun, Sun and Pavlick's."""

    max_train_samples: int | None = None
    max_eval_samples: int | None = None
    max_edge_rounds: int = 20
    piqa_probes: Sequence[str] = tuple(SCHEDULES)
    pooling: str = "cls"
    adjectives: str | Path | None = None
    min_bigram_count: int = 10
    min_adjectives: int = 11
    max_contexts: int = 20
    probe_device: str | None = None
    word_half: str | None = None
    table: str | Path | None = None

    def __post_init__(self) -> None:
        self.piqa_probes = list(dict.fromkeys(as_list(self.piqa_probes)))
        if not self.piqa_probes or set(self.piqa_probes) - set(SCHEDULES) or self.pooling not in ("cls", "mean"):
            raise VLGBertError(f"--piqa_probes takes {', '.join(SCHEDULES)}, and --pooling cls or mean.")
        if self.word_half not in (None, *HALVES):
            raise VLGBertError(f"--word_half takes {' or '.join(HALVES)}.")
        minimums = {
            "max_train_samples": 5,
            "max_eval_samples": 2,
            "max_edge_rounds": 1,
            "min_bigram_count": 1,
            "min_adjectives": 2,
            "max_contexts": 2,
        }
        for name, minimum in minimums.items():
            if (value := getattr(self, name)) is not None and value < minimum:
                raise VLGBertError(f"--{name} must be at least {minimum}.")


def task_rules(tasks: Collection[str]) -> list[Rule]:
    """Return the rules that say when a setting has no effect on these tasks."""
    names = set(tasks)
    return [
        ("piqa" not in names, "without the task piqa", "piqa_probes pooling"),
        (
            "composition" not in names,
            "without the task composition",
            "adjectives min_bigram_count min_adjectives max_contexts",
        ),
        (names.isdisjoint(EDGE_TASKS), "without an edge-probing task", "max_edge_rounds"),
        (
            names.isdisjoint(["piqa", *EDGE_TASKS]),
            "without piqa or an edge-probing task",
            "max_train_samples probe_device",
        ),
        (
            names.isdisjoint(["piqa", "attention", *EDGE_TASKS]),
            "without piqa, attention or an edge-probing task",
            "max_eval_samples",
        ),
        (names.isdisjoint(_WORD_TASKS), "without a task on single words", "word_half table"),
    ]


def load_tasks(paths_by_task: Mapping[str, Paths], settings: TaskSettings) -> dict[str, Task]:
    """Return each named task with its data, ready to run."""
    if not paths_by_task or set(paths_by_task) - set(TASKS):
        raise VLGBertError(f"Tasks must be among {', '.join(TASKS)}; given: {', '.join(paths_by_task) or 'none'}.")
    entries = LookupTable.load(settings.table).entries if settings.table else []
    scored = ScoredWords(settings.word_half, frozenset(entry["word"].lower() for entry in entries))
    return {name: _load(name, paths, settings, scored) for name, paths in paths_by_task.items()}


def _load(name: str, paths: Paths, settings: TaskSettings, scored: ScoredWords) -> Task:
    device = choose_device(settings.probe_device)
    if name == "piqa":
        train, test = read_piqa(paths)
        train, test = sample(train, settings.max_train_samples), sample(test, settings.max_eval_samples)
        return PiqaTask(train, test, settings.piqa_probes, settings.pooling, device)
    if name == "similarity":
        files = expand(paths, (".txt", ".csv", ".tsv"))
        sets = {file.name.split(".")[0]: read_rated_pairs(file) for file in files}
        if len(sets) < len(files):
            raise VLGBertError(
                "Two files of word pairs have the same name, which also names their results. Rename one."
            )
        return SimilarityTask(sets, scored)
    if name == "attention":
        sentences = [
            sentence for file in expand(paths, treebanks.SUFFIXES) for sentence in treebanks.read_treebank(file)
        ]
        return AttentionTask(sample(sentences, settings.max_eval_samples))
    if name == "things":
        return ThingsTask(read_things(paths), scored)
    if name in ("cslb", "coda", "vicomte"):
        return ProfileTask(name, (read_properties if name == "cslb" else read_attributes)(paths), scored)
    if name == "composition":
        return _composition(expand(paths, documents.SUFFIXES), settings)
    splits = read_span_task(name, paths)
    return EdgeTask(
        name, splits, settings.max_train_samples, settings.max_eval_samples, settings.max_edge_rounds, device
    )


def _composition(files: list[Path], settings: TaskSettings) -> Task:
    adjectives = settings.adjectives or next((file for file in files if file.name == _ADJECTIVES_FILE), None)
    if adjectives is None:
        raise VLGBertError(f"composition needs --adjectives, or an {_ADJECTIVES_FILE} beside its corpus.")
    corpus = [file for file in files if file.resolve() != Path(adjectives).resolve()]
    thresholds = Thresholds(settings.min_bigram_count, settings.min_adjectives, settings.max_contexts)
    return CompositionTask(mine_bigrams(corpus, Path(adjectives), thresholds))
