import os
import shutil
import sys

import pytest

from loopwright import UsageError
from loopwright.declarative import load
from tests.support.command import write

TRIPWIRE = "open(__file__ + '.ran', 'w').close()\ndef step(x): return 'reached'"


def calling(reference):
    return f"{{type: function, call: '{reference}'}}"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    site = tmp_path / "site"
    write(site, {"kit/__init__.py": TRIPWIRE, "kit/steps.py": TRIPWIRE, "kitchen.py": TRIPWIRE})
    monkeypatch.syspath_prepend(site)
    yield site
    for name in ("kit", "kit.steps", "kitchen"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "workflow",
    [
        calling("kitchen:step"),
        calling("kit.steps:step"),
        calling("../site/kitchen.py:step"),
        calling("SITE/kitchen.py:step"),
        "{type: loop, body: {type: llm}, until: 'kitchen:step'}",
        "{type: llm, output_type: 'kitchen:step'}",
        "{type: llm, model: '../site/kitchen.py:step'}",
        "{type: function, call: !!python/name:kitchen.step ''}",
        "{type: llm, input: !!python/object/apply:kitchen.step [1]}",
    ],
)
def test_code_that_was_not_allowed_is_refused_and_never_imported(tmp_path, installed, workflow):
    path = write(tmp_path / "flow", {"w.yaml": workflow.replace("SITE", installed.as_posix())})
    with pytest.raises(UsageError, match=r"not allowed|outside the workflow's folder"):
        load(path, allow_import=["kit.other", "kitch"])
    assert not list(installed.rglob("*.ran"))


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_a_link_does_not_lead_out_of_the_folder(tmp_path, installed):
    path = write(tmp_path / "flow", {"w.yaml": calling("link.py:step")})
    (path.parent / "link.py").symlink_to(installed / "kitchen.py")
    with pytest.raises(UsageError, match="outside the workflow's folder"):
        load(path)
    assert not list(installed.rglob("*.ran"))


@pytest.mark.parametrize("name", ["os.getcwd", "step.__globals__.get", "__builtins__.get"])
def test_a_name_does_not_lead_on_to_other_modules(tmp_path, name):
    with pytest.raises(UsageError, match=r"is a module|has no"):
        load(write(tmp_path, {"w.yaml": calling(f"steps.py:{name}"), "steps.py": "import os\ndef step(x): pass"}))


def test_an_allowed_package_covers_its_modules(tmp_path, installed):
    path = write(tmp_path / "flow", {"w.yaml": calling("kit.steps:step")})
    assert load(path, allow_import=["kit"]).run_sync().output == "reached"


def test_files_import_their_siblings_and_shadow_nothing(tmp_path):
    steps = """
        import json, near, shared, package.inner
        from . import near as again
        from package import inner
        from package.inner import VALUE
        def step(_):
            import late
            return json.dumps([near.VALUE, shared.VALUE, VALUE, late.VALUE, near is again, inner is package.inner])
    """
    files = {"w.yaml": calling("my lib/my-steps.py:step"), "my lib/my-steps.py": steps, "json.py": "raise OSError"}
    files |= {"my lib/near.py": "VALUE = 1", "shared.py": "VALUE = 2", "late.py": "VALUE = 4"}
    files |= {"package/__init__.py": "BASE = 1", "package/inner.py": "from . import BASE\nVALUE = BASE + 2"}
    search_path = list(sys.path)
    assert load(write(tmp_path, files)).run_sync().output == "[1, 2, 3, 4, true, true]"
    assert sys.path == search_path
    assert not {"near", "shared", "late", "package"} & set(sys.modules)


def test_an_edit_is_seen_even_with_the_same_size_and_time(tmp_path):
    path = write(tmp_path, {"w.yaml": calling("steps.py:step")})
    agents = []
    for number in (1, 2):
        write(
            tmp_path, {"steps.py": f"import other\ndef step(_): return {number}, other.N", "other.py": f"N = {number}"}
        )
        for name in ("steps.py", "other.py"):
            os.utime(tmp_path / name, (1e9, 1e9))
        agents.append(load(path))
    assert [agent.run_sync().output for agent in agents] == [(1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1\nimport absent_module", "at other.py:2: ModuleNotFoundError"),
        ("x = 1\n\ndef (", "at other.py:3: SyntaxError"),
        ("raise SystemExit(0)", "at other.py:1: SystemExit"),
    ],
)
def test_a_file_that_fails_to_import_is_a_mistake(tmp_path, code, message):
    with pytest.raises(UsageError, match=f"importing steps.py failed {message}"):
        load(write(tmp_path, {"w.yaml": calling("steps.py:step"), "steps.py": "import other", "other.py": code}))


def pausing(label):
    steps = f"""
        from __future__ import annotations
        import dataclasses
        @dataclasses.dataclass
        class Point:
            x: int
            def label(self): return "{label}"
        def make(_): return Point(1)
        def read(point):
            import helper
            return isinstance(point, Point), point.label(), helper.LABEL
    """
    workflow = "{type: sequential, steps: [steps.py:make, {type: function, call: steps.py:read, needs_approval: true}]}"
    return {"w.yaml": workflow, "steps.py": steps, "helper.py": f"LABEL = '{label}'"}


def test_two_folders_keep_their_own_modules_and_stored_classes(tmp_path, store):
    agents = {label: load(write(tmp_path / label, pausing(label))) for label in "ab"}
    for label, agent in agents.items():
        paused = agent.run_sync(store=store)
        result = agent.resume_sync(paused.run_id, store=store, answers={paused.pending[0].id: True})
        assert result.output == (True, label, label)


def test_stored_classes_survive_a_move_of_the_folder(tmp_path, store):
    paused = load(write(tmp_path / "old", pausing("a"))).run_sync(store=store)
    shutil.move(tmp_path / "old", tmp_path / "new")
    moved = load(tmp_path / "new/w.yaml")
    result = moved.resume_sync(paused.run_id, store=store, answers={paused.pending[0].id: True})
    assert result.output == (True, "a", "a")
