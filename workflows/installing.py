"""Install WordNet and a spaCy pipeline, from their official downloaders or else from Debian or conda-forge."""

import importlib
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from vlgbert.errors import VLGBertError, first_line
from vlgbert.grounding.wordnet import load_wordnet
from vlgbert.logs import log
from vlgbert.syntax.spacy_trees import DEFAULT_PIPELINE, load_pipeline
from vlgbert.unused_flags import check_flags

# Debian's WordNet lacks the file that names the lexicographer classes. They are in the order of WordNet's numbers.
_NOUN_CLASSES = "Tops act animal artifact attribute body cognition communication event feeling food group location"
_NOUN_CLASSES += (
    " motive object person phenomenon plant possession process quantity relation shape state substance time"
)
_VERB_CLASSES = "body change cognition communication competition consumption contact creation emotion motion"
_VERB_CLASSES += " perception possession social stative weather"


def set_up(recipe: str | None = None, *, spacy_model: str = DEFAULT_PIPELINE, skip_datasets: bool = False) -> None:
    """Install WordNet and a spaCy pipeline. With a recipe, also download all that it needs to run offline."""
    from vlgbert.training.flags import load_recipe

    settings = load_recipe(recipe, "pretrain") if recipe else None
    has_datasets = settings and settings.get("dataset_name")
    check_flags(
        {"skip_datasets": skip_datasets}, [(not has_datasets, "without a --recipe that has datasets", "skip_datasets")]
    )
    wordnet_installers = {
        "NLTK's downloader": _wordnet_from_nltk,
        "Debian": _wordnet_from_debian,
        "conda-forge": _wordnet_from_conda,
    }
    ensure("WordNet", load_wordnet, wordnet_installers)
    spacy_installers: dict[str, Callable[[], object]] = {
        "spaCy's downloader": lambda: _run(sys.executable, "-m", "spacy", "download", spacy_model),
        "conda-forge": lambda: _spacy_from_conda(spacy_model),
    }
    ensure(spacy_model, lambda: load_pipeline(spacy_model), spacy_installers)
    if settings is not None:
        _download_recipe(settings, skip_datasets)
        log.info(f"The {recipe} recipe is ready to run offline.")


def ensure(name: str, load: Callable[[], object], installers: Mapping[str, Callable[[], object]]) -> None:
    """Run each installer in turn until `load` succeeds. If none helps, raise the error of `load`."""
    for source, install in installers.items():
        try:
            load()
            break
        except VLGBertError:
            log.info(f"Getting {name} from {source}.")
        try:
            install()
        except (OSError, subprocess.SubprocessError) as error:
            log.warning(f"That failed: {first_line(error)}")
        importlib.invalidate_caches()
    load()
    log.info(f"{name} is installed.")


def _download_recipe(settings: dict, skip_datasets: bool) -> None:
    """Download the models and datasets that a recipe's settings name, and build its lookup table."""
    from PIL import Image

    from vlgbert.corpora.formats.hub_datasets import load_hub_dataset
    from vlgbert.grounding.ground import DEFAULT_TOKENIZER, find_table
    from vlgbert.hub.loading import choose_device, load_model, load_vlgbert_tokenizer
    from vlgbert.hub.stored import StoredModel
    from vlgbert.modeling_vlgbert import VLGBertModel
    from vlgbert.multimodal.features import FeatureStore

    stored = StoredModel(settings.get("model_name_or_path", DEFAULT_TOKENIZER))
    _ = stored.longest_input, stored.license, stored.pooling  # Reading these downloads the files that hold them.
    load_vlgbert_tokenizer(stored)
    if settings.get("grounding") != "none":
        find_table(settings.get("grounding"))
    if "vision_model" in settings:
        FeatureStore(settings["vision_model"], choose_device("cpu")).vectors([Image.new("RGB", (64, 64))])
    if not settings.get("from_scratch"):
        load_model(VLGBertModel, stored)
    for dataset in () if skip_datasets else settings.get("dataset_name", ()):
        load_hub_dataset(dataset)


def _run(*command: str | Path, cwd: Path | None = None) -> None:
    """Run a program, and raise `OSError` with the last line of its output if it fails."""
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=1800)
    if done.returncode:
        lines = (done.stderr or done.stdout).strip().splitlines()
        raise OSError(lines[-1][:200] if lines else f"{command[0]} failed")


def _nltk_folder() -> Path:
    """Return a folder that NLTK searches: that of `NLTK_DATA`, or one in the virtual environment or the home folder."""
    chosen = os.environ.get("NLTK_DATA", "").split(os.pathsep)[0]
    return Path(chosen) if chosen else Path(sys.prefix if sys.prefix != sys.base_prefix else Path.home()) / "nltk_data"


def _wordnet_from_nltk() -> None:
    import nltk

    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(60)  # NLTK sets no timeout, so a firewall that drops packets would block it forever.
    try:
        with redirect_stdout(sys.stderr):
            nltk.download("wordnet", str(_nltk_folder()), quiet=True, raise_on_error=True)
    except ValueError as error:
        raise OSError(str(error)) from error
    finally:
        socket.setdefaulttimeout(previous)


def _install_wordnet(source: Path) -> None:
    """Copy WordNet's files into NLTK's folder. NLTK refuses files that are links, or are group-writable."""
    corpora = _nltk_folder() / "corpora"
    for folder in (corpora.parent, corpora):
        folder.mkdir(mode=0o755, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=corpora) as scratch:
        copy = Path(scratch) / "wordnet"
        copy.mkdir(mode=0o755)
        for file in filter(Path.is_file, source.iterdir()):
            Path(shutil.copyfile(file, copy / file.name)).chmod(0o644)
        copy.replace(corpora / "wordnet")


def _wordnet_from_debian() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _run("apt-get", "download", "wordnet-base", "wordnet-sense-index", cwd=folder)
        for package in folder.glob("*.deb"):
            _run("dpkg-deb", "--extract", package, folder)
        classes = ["adj.all", "adj.pert", "adv.all", *(f"noun.{kind}" for kind in _NOUN_CLASSES.split())]
        classes += [*(f"verb.{kind}" for kind in _VERB_CLASSES.split()), "adj.ppl"]
        parts = {"noun": 1, "verb": 2, "adj": 3, "adv": 4}
        lines = (f"{number:02d}\t{kind}\t{parts[kind.split('.')[0]]}\n" for number, kind in enumerate(classes))
        (folder / "usr/share/wordnet/lexnames").write_text("".join(lines))
        _install_wordnet(folder / "usr/share/wordnet")


@contextmanager
def _conda_package(package: str, marker: str) -> Iterator[Path]:
    """Unpack one conda-forge package, and yield the path in it that matches `marker`."""
    tool = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if tool is None:
        raise OSError("none of micromamba, mamba and conda is installed")
    with tempfile.TemporaryDirectory() as name:
        prefix = Path(name) / "package"
        _run(
            tool,
            "create",
            "--yes",
            "--prefix",
            prefix,
            "--override-channels",
            "-c",
            "conda-forge",
            "--no-deps",
            package,
        )
        marked_path = min(prefix.rglob(marker), key=lambda path: len(path.parts), default=None)
        if marked_path is None:
            raise OSError(f"{package} holds no {marker}")
        yield marked_path


def _wordnet_from_conda() -> None:
    with _conda_package("nltk_data", "corpora/wordnet") as wordnet:
        _install_wordnet(wordnet)


def _spacy_from_conda(name: str) -> None:
    with _conda_package(f"spacy-model-{name}", f"{name}-*.dist-info") as metadata:
        for folder in (metadata.parent / name, metadata):
            shutil.copytree(folder, Path(sysconfig.get_path("purelib")) / folder.name, dirs_exist_ok=True)
