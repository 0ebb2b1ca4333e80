"""Makes `runs.db` and a dump of the same on PostgreSQL: runs with every new kind of record, and a session.

Never rerun it once format 2 is out.
"""

import gzip
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from loopwright import (
    Approval,
    FunctionAgent,
    HumanAgent,
    LlmAgent,
    LoopAgent,
    MapAgent,
    RunFailed,
    SequentialAgent,
    WaitAgent,
    tool,
)
from loopwright.accumulators import Collect
from loopwright.conditions import Fixed
from loopwright.store import PostgresStore, SqliteStore
from loopwright.testing import ScriptedModel, call
from tests.support.media import image
from tests.support.postgres import Postgres, find_program

FILE = Path(__file__).with_name("runs.db")
DUMP = Path(__file__).with_name("postgres.sql.gz")
LONG_OUTPUT = list(range(3000))


def workflow(ran):
    def same(scan, ctx):
        ran.append(ctx.path)
        return scan

    def look():
        ran.append("look")
        return image(3)

    rounds = LoopAgent(FunctionAgent(same), until=Fixed(2), checkpoint_interval=1)
    reader = LlmAgent(tools=[look, tool(lambda: "sent", name="send", needs_approval=True)])
    return SequentialAgent([MapAgent(rounds), reader], name="top")


def order(ran):
    def ship(parts, ctx):
        ran.append(ctx.path)
        return parts

    parts = LoopAgent(WaitAgent(at="2999-01-01T00:00Z", signal="part"), until=Fixed(3), accumulator=Collect())
    return SequentialAgent([parts, FunctionAgent(ship, needs_approval=Approval(expires="36500d"))], name="order")


CODECS = {slice: (lambda span: (span.start, span.stop), lambda ends: slice(*ends))}


def data():
    """A value for each of the tags that format 2 added."""
    hours = pd.date_range("2024-10-27 01:30", periods=3, freq="h", tz="Europe/Berlin")
    columns = {
        "kind": pd.Categorical(["b", None, "a"]),
        "text": pd.array(["a", None, ""], dtype=pd.StringDtype("python")),
        1: pd.array([1, None, 3], dtype="Int8"),
        "month": pd.period_range("2024-01", periods=3, freq="M"),
        "band": pd.interval_range(0, 3),
        "any": [hours[2], pd.Timedelta(1), [pd.NaT, pd.NA, pd.Period("2024Q1"), pd.Interval(0, 1)]],
    }
    rows = pl.DataFrame({"tags": [["a"], None]}, schema={"tags": pl.List(pl.Categorical)})
    return {
        "pandas": [pd.DataFrame(columns, hours), pd.Series([1.5]), pd.MultiIndex.from_tuples([("a", 1)])],
        "polars": [rows, rows["tags"]],
        "array": np.arange(8200.0),
        "span": slice(1, 5),
    }


def notebook(ran):
    def note(number, ctx):
        ran.append(ctx.path)
        ctx.state["seen"][number] = f"{number:03}" * 40
        return number + 1

    def fail(_):
        raise ValueError("no ink")

    load = FunctionAgent(lambda _: ran.append("load") or data(), name="load", output_key="data")
    notes = LoopAgent(note, name="notes", until=Fixed(40), checkpoint_interval=25, input_mapping="${0}")
    leave = LoopAgent(lambda _, ctx: ctx.exit_loop(), name="leave", max_iterations=1)
    sign = FunctionAgent(fail, fallback=lambda _: "unsigned")
    return SequentialAgent([load, notes, leave, sign, HumanAgent("Ok?", name="ask")], name="notebook")


def fill(store):
    notebook([]).run_sync(state={"seen": {}}, store=store, run_id="values")
    with suppress(RunFailed):
        FunctionAgent(lambda count: 1 / count, name="share").run_sync(0, store=store, run_id="failed")
    SequentialAgent([len], name="long", output_mapping=LONG_OUTPUT).run_sync("", store=store, run_id="long")
    for run_id, taken in (("waiting", 1), ("asking", 3)):
        order([]).run_sync(store=store, run_id=run_id)
        for number in range(taken):
            store.signal(run_id, "part", number, key=str(number))
        order([]).resume_sync(run_id, store=store)
    store.signal("waiting", "part", 1)
    store.answer("asking", store.pending("asking")[0].id, True)
    LlmAgent().run_sync("I am Ann.", model=ScriptedModel(["Hello, Ann."]), store=store, session="ann")
    model = ScriptedModel([call("look"), call("send")])
    workflow([]).run_sync([image(1), image(2)], model=model, store=store, run_id="kept")


if __name__ == "__main__":
    FILE.unlink(missing_ok=True)
    with SqliteStore(FILE, codecs=CODECS) as store:
        fill(store)
    Path(f"{FILE}-owners").unlink()
    with Postgres() as server:
        with PostgresStore(url := server.new_database(), codecs=CODECS) as store:
            fill(store)
        DUMP.write_bytes(gzip.compress(subprocess.check_output([find_program("pg_dump"), "--no-owner", url]), mtime=0))
