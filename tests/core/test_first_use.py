"""The parts that work with models are imported on first use, also when a name is all that asks for them."""

import subprocess
import sys

import pytest

from loopwright import LlmAgent
from loopwright.llm import stop
from loopwright.testing import ScriptedModel

pytestmark = pytest.mark.slow


def printed(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_loop_of_functions_imports_no_model():
    code = "import sys, loopwright; loopwright.LoopAgent(abs, until='true').run_sync(1); print(*sys.modules)"
    assert {"loopwright.llm", "loopwright.models"}.isdisjoint(printed(code).split())


@pytest.mark.parametrize(
    ("option", "kind"),
    [("body={'type': 'llm'}).body", "LlmAgent"), ("abs, until={'type': 'llm', 'prompt': 'Good?'}).until", "LlmJudge")],
)
def test_a_type_name_finds_them(option, kind):
    assert printed(f"import loopwright; print(type(loopwright.LoopAgent({option}).__name__)") == kind


def test_a_store_finds_them(store):
    LlmAgent(ScriptedModel(["hi"]), tools=[stop]).run_sync("go", store=store, run_id="r")
    code = """
import sys
from loopwright.store import SqliteStore
with SqliteStore(sys.argv[1]) as store:
    print(*(store.decode(record.data).answer for record in store.records("r") if record.kind == "turn"))
"""
    assert printed(code, str(store)) == "hi"


def test_the_table_of_providers_misses_no_built_in_type():
    code = """
import sys, loopwright
from loopwright.core.definitions.definition import Definition, built_in_types
family = next(each for each in Definition.__subclasses__() if each.__name__ == sys.argv[1])
found = set(built_in_types(family))
import loopwright.llm, loopwright.tools, loopwright.guards, loopwright.conditions.judge
print(found == set(built_in_types(family)))
"""
    assert [printed(code, family) for family in ("BaseAgent", "Condition", "Guard")] == ["True"] * 3
