"""Finding runs among many."""

import itertools
import json

import anyio
import pytest

from loopwright import FunctionAgent, HumanAgent, ParallelAgent, SequentialAgent, WaitAgent
from loopwright.core.base.errors import UsageError
from loopwright.store import RunQuery, SqliteStore, base, search
from loopwright.store.search import find_runs
from loopwright.store.whole_run import WholeRun

STORED = ("completed", "failed", "running", "paused", "cancelled")


def add_runs(store, count):
    for n in range(count):
        details = json.dumps({"message": f"Order {n % 7} of Ünal", "pending": []})
        store.import_run(WholeRun(f"r{n}", ("pay", "ship")[n % 2], STORED[n % 5], n, n, details, None, [], [], []))


def ids(store, *arguments, **filters):
    return [run.run_id for run in find_runs(store, RunQuery(*arguments, **filters))]


def test_every_page_of_every_filter_is_a_slice_of_the_whole_list(either, monkeypatch):
    monkeypatch.setattr(base, "_BATCH", 8)
    add_runs(either, 40)
    every = either.runs()
    statuses = [(), ("crashed",), ("running",), ("running", "crashed"), ("failed", "paused")]
    for text, wanted, name in itertools.product(["", "3 ORDER", "ünal"], statuses, [None, "pay"]):
        expected = [
            run.run_id
            for run in every
            if (run.status in wanted or not wanted)
            and name in (None, run.name)
            and (text != "3 ORDER" or "3" in run.run_id + run.details["message"])
        ]
        assert expected or wanted == ("running",)
        for limit, offset in ((None, 0), (3, 2), (9, 11), (0, 0), (10**30, 1), (1, 10**30)):
            assert ids(either, text, wanted, name, limit=limit, offset=offset) == expected[offset:][:limit]


def test_words_are_found_as_they_were_typed(either):
    inputs = {"a": "100% Zoë", "b": {"order": "A_1001"}, "c": "注文 C:\\new", "d": "nul\0"}
    for run_id, input in inputs.items():
        FunctionAgent(lambda value: "ÉTÉ" * (value == "100% Zoë"), name="x").run_sync(
            input, store=either, run_id=run_id
        )
    expected = {"%": "a", "ZOË 100": "a", "été": "a", "a_1001": "b", "_": "b", "注文": "c", "c:\\": "c", "nul": "d"}
    expected |= dict.fromkeys(["input", "state", "usage", "zoë 1001", "' OR 1=1 --", "\0\0", "\udfff"], "")
    assert {text: "".join(ids(either, text)) for text in expected} == expected


def test_only_runs_with_an_open_question_are_waiting(either):
    ask = HumanAgent("Well?")
    for run_id in ("asks", "answered", "cancelled", "crashed"):
        pending = ask.run_sync(store=either, run_id=run_id).pending
        if run_id == "answered":
            ask.resume_sync(run_id, store=either, answers={pending[0].id: "yes"})
    either.cancel("cancelled")
    race = ParallelAgent([ask, FunctionAgent(str)], first=1)
    assert SequentialAgent([race, WaitAgent(signal="paid")]).run_sync(store=either, run_id="signal").status == "paused"

    async def crash():
        log = await either.claim("crashed")
        log.update("running", {**log.info.details, "pending": []})
        await log.commit()
        log.close()

    anyio.run(crash)
    either.questions = either.info = None  # a page polls this, so no run is read by itself
    assert ids(either, waiting=True) == ["crashed", "asks"]
    assert ids(either, waiting=True, offset=1) == ids(either, waiting=True, statuses="paused") == ["asks"]


def test_a_page_reads_only_its_own_runs(either, monkeypatch):
    add_runs(either, 60)
    read, matches = [], search.matches
    monkeypatch.setattr(search, "matches", lambda *given: read.append(given[1].run_id) or matches(*given))
    assert ids(either, limit=2, offset=50) + ids(either, "r17") + ids(either, waiting=True) == ["r9", "r8", "r17"]
    assert read == ["r9", "r8", "r17"]


def test_a_store_that_hides_runs_or_has_its_own_method_of_that_name_is_not_bypassed(path):
    class Tenant(SqliteStore):
        def runs(self):
            return [run for run in super().runs() if run.name == "pay"]

    class Unrelated(SqliteStore):
        def search_runs(self, word):
            raise AssertionError("it means something else")

    with Tenant(path) as tenant, Unrelated(path) as unrelated:
        add_runs(tenant, 6)
        assert ids(tenant, limit=2, offset=1) == ["r2", "r0"]
        assert ids(unrelated, "order 5") == ["r5"]


def test_a_mistyped_status_is_refused():
    with pytest.raises(UsageError, match="Choose from running"):
        RunQuery(statuses=("faild",))
