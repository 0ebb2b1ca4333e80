"""The commands on a PostgreSQL store, and copying runs to one."""

import shlex

import anyio

from loopwright.store import open_store
from tests.support.command import write
from tests.support.postgres import PASSWORD, run_sql

ASKING = """
    name: asking
    type: sequential
    steps: [{type: function, call: 'steps.py:noted'}, {type: human, question: 'Ok?'}]
"""


def test_each_command_takes_a_url_and_none_shows_its_password(loopwright, folder, postgres_url, calls, monkeypatch):
    write(folder, {"asking.yaml": ASKING})
    said = []

    def run(*arguments, code=0):
        said.append(outcome := loopwright(*arguments, "--store", postgres_url))
        assert outcome.code == code, outcome.err
        return outcome

    assert "There is no store at postgresql://tester@" in run("runs", code=1).err
    paused = run("run", "asking.yaml", "--input", "once", "--run-id", "r", code=4)
    assert [each["status"] for each in run("runs", "--json").json] == ["paused"]
    assert "--store postgresql://tester@" in run("show", "r").out
    (folder / "r.html").touch()
    run("report", "r")
    assert "has no run" in run("show", "nobody", code=2).err
    run("validate", "asking.yaml")
    run("cancel", "r")
    run("run", "count.yaml", "--run-id", "count")
    assert run("fork", "count", "--at", "counting/5").out == "6\n"
    run("artifacts", "list")
    everything = [said, (folder / "r.html").read_text()]
    everything += [run_sql(postgres_url, f"SELECT * FROM loopwright.{table}") for table in ("runs", "records")]
    assert PASSWORD not in repr(everything)

    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    words = shlex.split(paused.err.splitlines()[-1])
    assert loopwright(*words[words.index("resume") :]).out == "ANSWER\n"
    assert calls().count("once") == 1
    assert "Deleted 3 runs" in run("prune", "--older-than", "0s").err
    assert "no runs in postgresql://tester@" in run("runs").err
    assert not list(folder.glob("postgres*"))


def test_copy_leaves_out_what_is_running_or_already_there(loopwright, folder, postgres_url, calls):
    write(folder, {"asking.yaml": ASKING})
    [pending] = loopwright("run", "asking.yaml", "--input", "once", "--run-id", "r", "--json").json["pending"]
    with open_store(".loopwright/runs.db") as store:
        anyio.run(store.create, "live", "flow", {}, [])
        copied = loopwright("copy", "--to", postgres_url)
    assert copied.code == 1 and "'live' is still running" in copied.err and "Copied 1 of 2 runs" in copied.err
    assert PASSWORD not in copied.err
    assert loopwright("copy", "live", "--to", postgres_url).code == 0
    assert "already has a run 'r'" in loopwright("copy", "r", "--to", postgres_url).err
    assert loopwright("copy", "nobody", "--to", "other.db").code == 2 and not (folder / "other.db").exists()
    assert loopwright("resume", "r", "--store", postgres_url, "--answer", f"{pending['id']}=fine").out == "fine\n"
    assert calls() == ["once"]
    assert [run["status"] for run in loopwright("runs", "--store", postgres_url, "--json").json] == [
        "crashed",
        "completed",
    ]
