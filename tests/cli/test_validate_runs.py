"""`validate --store`: which unfinished runs a file could not resume."""

import anyio

from loopwright.store import SqliteStore
from tests.support.command import write

FLOW = """
    name: flow
    type: sequential
    steps:
      - {{type: function, call: 'steps.py:noted', input_mapping: '{}'}}
      - {{type: human, question: 'On?'}}
      - 'steps.py:{}'
"""


def test_it_lists_the_runs_that_would_be_refused_and_touches_none(loopwright, folder, calls):
    files = {"flow.yaml": FLOW.format("${input}", "same"), "longer/flow.yaml": FLOW.format("${input}", "add")}
    write(folder, {**files, "abs.yaml": FLOW.format("${abs(input)}", "same")})
    write(folder, {"longer/steps.py": (folder / "steps.py").read_text(), "other.yaml": "{type: human, question: Hi}"})
    for run_id, number in (("plus", "1"), ("minus", "-1")):
        assert loopwright("run", "flow.yaml", f"--input-json={number}", "--run-id", run_id, "--store", "r.db").code == 4
    loopwright("run", "other.yaml", "--store", "r.db")
    with SqliteStore("r.db") as store:
        owner = anyio.run(store.claim, "minus")
        before = store.runs(), list(store.records("minus"))
        accepted = loopwright("validate", "longer/flow.yaml", "--store", "r.db")
        refused = loopwright("validate", "abs.yaml", "--store", "r.db")
        assert (store.runs(), list(store.records("minus")), calls()) == (*before, ["1", "-1"])
        owner.close()
    assert accepted.code == 0
    assert "It can resume its 2 unfinished runs. Left out 1 run of other workflows." in accepted.out
    [_, line] = refused.out.splitlines()
    assert line.startswith("minus (paused): the workflow changed at flow/noted: its input_mapping gives another input")
    assert (refused.code, "cannot resume 1 of its 2 unfinished runs" in refused.err) == (2, True)


def test_it_finds_changed_items(loopwright, folder):
    flow = "{{type: loop, over: {}, body: {{type: human, question: 'On?'}}}}"
    loopwright("run", str(write(folder, {"flow.yaml": flow.format([1, 2])})), "--store", "r.db")
    outcome = loopwright("validate", str(write(folder, {"flow.yaml": flow.format([3, 2])})), "--store", "r.db")
    assert (outcome.code, "loop: the data differs" in outcome.out) == (2, True)


def test_it_needs_the_code_and_a_store_that_exists(loopwright, folder):
    assert "cannot go with --no-code" in loopwright("validate", "count.yaml", "--store", "r.db", "--no-code").err
    assert "there is no store" in loopwright("validate", "count.yaml", "--store", "r.db").err
    assert not (folder / "r.db").exists()
