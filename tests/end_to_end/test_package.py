import shutil
import zipfile

import pytest
import toys

import vlgbert
from vlgbert.cli.main import COMMANDS, main
from vlgbert.grounding.wordnet_text import CLASSES, definitions
from vlgbert.workflows.installing import ensure

FOLDERS = [path.parent.name for path in toys.ROOT.glob("*/__init__.py") if path.parent.name != "benchmarks"]


def test_every_public_name_imports_and_none_does_early():
    assert all(callable(getattr(vlgbert, name)) for name in vlgbert.__all__)
    assert toys.run("-c", "import sys, vlgbert.cli.main; print('torch' in sys.modules)").stdout == "False\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as stop:
        main([command, "--help"])
    assert stop.value.code == 0 and f"vlgbert {command}" in capsys.readouterr().out


def test_the_wheel_holds_the_package_and_nothing_else(tmp_path):
    shutil.copytree(
        toys.ROOT,
        tmp_path / "source",
        ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__"),
    )
    toys.run("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, tmp_path / "source")
    packed = {name for name in zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist() if ".dist-info" not in name}
    files = [*toys.ROOT.glob("*.py"), *(path for folder in FOLDERS for path in (toys.ROOT / folder).rglob("*.*"))]
    assert packed == {
        f"vlgbert/{path.relative_to(toys.ROOT)}" for path in files if path.suffix != ".pyc" and path.name != "setup.py"
    }


def test_set_up_falls_back_in_order_and_says_so(capsys):
    installed = []

    def load():
        if not installed:
            raise vlgbert.VLGBertError("Get it by hand.")

    def blocked():
        raise OSError("no route")

    with pytest.raises(vlgbert.VLGBertError, match="by hand"):
        ensure("Thing", load, {"official": blocked})
    ensure(
        "Thing", load, {"official": blocked, "mirror": lambda: installed.append(1), "last": lambda: installed.append(2)}
    )
    assert installed == [1] and "That failed: no route\nGetting Thing from mirror" in capsys.readouterr().err


def test_the_built_in_definitions_are_balanced_and_distinct():
    rows = definitions(50, seed=0)
    assert len({text for text, _ in rows}) == 300 and sorted(label for _, label in rows) == sorted(CLASSES * 50)
