"""The benchmarks are too slow to run here, so this checks that they still fit podrace's names."""

import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import benchmarks

FOLDER = Path(benchmarks.__file__).parent
# The scripts inside benchmarks.peers are left out, as each needs its peer's own environment.
MODULES = [module.name for module in pkgutil.iter_modules([str(FOLDER)])]


@pytest.mark.parametrize("name", MODULES)
def test_a_benchmark_module_imports(name):
    if name == "faults":
        pytest.importorskip("resource", reason="Windows does not have it")
    importlib.import_module(f"benchmarks.{name}")


def test_the_envs_networks_and_learners_that_benchmarks_name_in_text_exist():
    source = "".join(path.read_text(encoding="utf-8") for path in FOLDER.glob("*.py"))
    references = re.findall(r'"((?:benchmarks|examples)\.\w+:\w+)"', source)

    assert references
    for reference in references:
        pkgutil.resolve_name(reference)
