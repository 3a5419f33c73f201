"""The lists of the package's own files fail loudly when a file moves."""

import grimp
import pytest

from vlgbert.hub import cache
from vlgbert.hub.package import package_files
from vlgbert.hub.space_files import space_files


def test_a_pattern_without_a_file_is_an_error():
    with pytest.raises(LookupError, match="grounding/moved.py"):
        package_files(["grounding/*.py", "grounding/moved.py"])


def test_each_cached_stage_has_its_own_existing_files():
    assert len({cache.rules_version(stage) for stage in cache._SOURCES}) == len(cache._SOURCES)


def test_a_space_holds_every_module_that_the_server_imports():
    needed = grimp.build_graph("vlgbert", cache_dir=None).find_upstream_modules("vlgbert.serving.server")
    sent = {
        name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for name in space_files("a", "mit", False)
    }
    assert len(needed) > 30 and needed <= sent
