"""A value that changes a little at a time is stored as what changed, and big bytes are stored once, as they are."""

import random
from contextlib import closing
from dataclasses import dataclass, field
from sqlite3 import connect

import numpy as np
import pytest

from loopwright import FunctionAgent, HumanAgent, LoopAgent, MapAgent, SequentialAgent, StoreError
from loopwright.conditions import Fixed
from loopwright.guards import MaxIterations
from loopwright.store import SqliteStore, open_store
from loopwright.store.codec import edits, plain
from tests.store.test_media import encrypting
from tests.support.postgres import run_sql


@dataclass
class Notes:
    count: int = 0
    seen: dict = field(default_factory=dict)
    text: str = ""


def entry(number):
    return random.Random(number).randbytes(50).hex()


def contents(location):
    if "://" in location:
        rows = run_sql(location, "SELECT data, bytes FROM loopwright.media")
        return [raw if text is None else text for text, raw in rows]
    with closing(connect(location)) as connection:
        return [data for (data,) in connection.execute("SELECT data FROM media")]


def size_of(store, run_id):
    """Without a report's samples, whose number depends on the clock."""
    run = store.export_run(run_id)
    records = [record for record in run.records if record.kind not in ("samples", "process")]
    return sum(len(record.data) for record in records) + sum(len(data) for _, data in run.media)


async def in_state(number, ctx):
    ctx.state["seen"][str(number)] = entry(number)
    return number + 1


async def as_text(text):
    return f'{text}"é\n{entry(len(text))}'


async def at_the_front(seen):
    return {len(seen): entry(len(seen)), **seen}


async def in_two_places(notes):
    return Notes(notes.count + 1, {**notes.seen, notes.count: (entry(notes.count),)}, notes.text + entry(-notes.count))


async def as_array(rows):
    return np.vstack([rows, np.random.default_rng(len(rows)).random(12)])


GROWING = [(in_state, 0), (as_text, ""), (at_the_front, {}), (in_two_places, Notes()), (as_array, np.empty((0, 12)))]


@pytest.mark.slow
@pytest.mark.parametrize(("step", "first"), GROWING)
def test_a_growing_value_takes_linear_space_and_each_record_is_read_alone(store, path, step, first):
    for length in 100, 300:
        agent = LoopAgent(step, name="loop", until=Fixed(length))
        result = agent.run_sync(first, state={"seen": {}}, store=store, run_id=str(length))
    assert size_of(store, "300") < min(4 * size_of(store, "100"), 300 * 1000)
    for length in 1, 40, 299:
        expected = LoopAgent(step, until=Fixed(length)).run_sync(first, state={"seen": {}})
        with SqliteStore(path) as fresh:
            value = fresh.decode(fresh.record("300", f"loop/{length - 1}/{step.__name__}").data)
        assert store.encode(value["output"]) == store.encode(expected.output)
        assert value.get("state", {"set": {"seen": {}}})["set"] == expected.state
    with SqliteStore(path) as fresh:
        resumed = agent.resume_sync("300", store=fresh)
    assert store.encode([resumed.output, resumed.state]) == store.encode([result.output, result.state])


def test_order_types_and_sharing_come_back_exactly_through_any_changes(location):
    random_, history = random.Random(0), []

    async def change(value, ctx):
        value, key = dict(value), random_.randrange(60)
        alike = [1, 1.0, True, "1", (1,), [1], 0.0, -0.0, float("nan"), "\ud800", {"$": ["edit", 1, "x"]}]
        if random_.random() < 0.5:
            value.pop(key, None)
        value[random_.choice([key, float(key), str(key)])] = [random_.choice(alike), entry(key)]
        ctx.state["last"] = value["again"] = value[next(iter(value))]
        value["note"] = '{"$":["edit",1,"x"]}'
        history.append(repr(value))
        return value

    LoopAgent(change, until=Fixed(150)).run_sync({"first": [0]}, store=location, run_id="r")
    with open_store(location) as store:
        done = [record.data for record in store.records("r") if record.kind == "done"]
        outputs = [store.decode(data)["output"] for data in reversed(done)][::-1]
    assert [*map(repr, outputs)] == history
    assert all(output["again"] is output["first"] for output in outputs)
    assert sum(map(len, done)) < sum(map(len, history)) / 5


def test_any_edit_gives_the_new_text():
    random_, found = random.Random(0), 0
    for _ in range(500):
        new = old = "".join(random_.choices(random_.choice(["a", "ab", "abcdé😀"]), k=random_.randrange(2000)))
        for _ in range(random_.randrange(6)):
            start, source = random_.randint(0, len(new)), random_.randint(0, len(old))
            put = random_.choice(["", "x" * random_.randrange(200), old[source : source + 99]])
            new = new[:start] + put + new[start + random_.choice([0, 1, 150]) :]
        if (edit := edits.between(old, new)) is not None:
            assert edits.apply(edit, old) == new
            found += 1
    assert found > 400


@pytest.mark.slow
def test_a_late_record_of_a_long_run_takes_few_reads(path):
    class Counting(SqliteStore):
        reads = 0

        def _copies_of_media(self, digest):
            self.reads += 1
            return super()._copies_of_media(digest)

    async def add(text):
        return text + random.Random(len(text)).randbytes(520).hex()

    with Counting(path, synchronous="OFF") as store:
        output = LoopAgent(add, name="loop", until=Fixed(200)).run_sync("", store=store, run_id="r").output
    with Counting(path) as store:
        assert store.decode(store.record("r", "loop/199/add").data)["output"] == output
        assert 2 < store.reads < 40
        assert size_of(store, "r") < 3 * len(output)


@pytest.mark.slow
def test_loops_side_by_side_and_one_within_another_are_linear(store):
    inner = LoopAgent(as_text, until=Fixed(5))
    agent = MapAgent(LoopAgent(inner, until=Fixed(30)), concurrency=3)
    firsts = ["a", "bb", "ccc"]
    assert agent.run_sync(firsts, store=store, run_id="r").output == agent.run_sync(firsts).output
    assert size_of(store, "r") < 3 * 150 * 1000


@pytest.mark.slow
def test_a_run_that_is_resumed_at_every_step_stays_linear(path):
    first = "".join(map(entry, range(200)))
    LoopAgent(as_text, guards=[MaxIterations(1)]).run_sync(first, store=path, run_id="r")
    for limit in range(2, 25):
        output = LoopAgent(as_text, guards=[MaxIterations(limit)]).resume_sync("r", store=path).output
    assert output == LoopAgent(as_text, until=Fixed(24)).run_sync(first).output
    with SqliteStore(path) as store:
        assert size_of(store, "r") < 5 * len(output)


def test_unlike_values_stay_in_their_records(store, path):
    body = SequentialAgent([lambda text: random.Random(text).randbytes(1500).hex(), str])
    agent = LoopAgent(body, until=Fixed(20))
    assert agent.run_sync("", store=store).status == "completed"
    assert contents(str(path)) == []


def test_growth_is_noticed_after_many_unlike_values(store):
    async def step(text, ctx):
        return random.Random(text).randbytes(700).hex() if ctx.loop.iteration < 30 else await as_text(text)

    LoopAgent(step, until=Fixed(230)).run_sync("", store=store, run_id="r")
    assert size_of(store, "r") < 230 * 1000


def test_a_compact_run_stays_bounded_whatever_changes(path):
    async def slide(value):
        window, array = value
        return window[500:] + random.Random(window).randbytes(250).hex(), array + 1

    agent, first = LoopAgent(slide, guards=[MaxIterations(120)], checkpoint_interval=5), ("x" * 9000, np.zeros(9000))
    with SqliteStore(path, compact=True, synchronous="OFF") as store:
        window, _ = agent.run_sync(first, store=store, run_id="r").output
        assert size_of(store, "r") < 15 * first[1].nbytes
    resumed = agent.resume_sync("r", store=path).output
    assert (resumed[0], set(resumed[1])) == (window, {120})


def test_a_compact_run_stores_growth_as_edits_too(path):
    agent = LoopAgent(in_state, guards=[MaxIterations(290)])
    with SqliteStore(path, compact=True, synchronous="OFF") as store:
        state = agent.run_sync(0, state={"seen": {}}, store=store, run_id="r").state
        assert size_of(store, "r") < 150_000
    assert agent.resume_sync("r", store=path).state == state


ARRAY = np.random.default_rng(0).random((400, 500))
big = SequentialAgent(
    [
        FunctionAgent(lambda _: {"array": ARRAY.T, "bytes": ARRAY.tobytes()}, name="make", output_key="big"),
        FunctionAgent(lambda _: "", name="clear"),
        LoopAgent(as_text, name="grow", until=Fixed(60), output_key="text"),
        HumanAgent("Ok?", name="ask"),
    ],
    name="top",
)


def require_whole(result):
    assert result.state["big"]["bytes"] == ARRAY.tobytes()
    assert np.array_equal(result.state["big"]["array"], ARRAY.T)
    assert result.state["big"]["array"].flags.writeable
    assert result.state["text"] == LoopAgent(as_text, until=Fixed(60)).run_sync("").output


def test_big_values_are_binary_kept_once_and_go_with_their_last_run(location):
    with open_store(location) as store:
        big.run_sync(store=store, run_id="source")
        assert {type(data) for data in contents(location)} == {bytes}
        assert 0.95 < sum(map(len, contents(location))) / ARRAY.nbytes < 1.05
        big.fork_sync("source", at="top/grow/50", store=store, run_id="fork")
        store.delete("source")
    require_whole(big.resume_sync("fork", store=location))
    with open_store(location) as store:
        assert store.prune(older_than=0, statuses=["paused"]) == ["fork"]
    assert contents(location) == []


@pytest.mark.slow
def test_big_values_pass_through_a_subclass_which_shares_no_plain_copy(location):
    big.run_sync(store=location, run_id="plain")
    with encrypting(location, 0x22) as store:
        big.run_sync(store=store, run_id="secret")
        store.delete("plain")
    assert {type(data) for data in contents(location)} == {str}
    assert not any('"bytes"' in data for data in contents(location))
    with encrypting(location, 0x22) as store:
        require_whole(big.resume_sync("secret", store=store))


def test_a_subclass_that_masks_text_is_given_all_of_a_growing_value(path):
    class Masking(SqliteStore):
        def encode(self, value):
            return super().encode(value).replace("é", "*")

    with Masking(path) as store:
        output = LoopAgent(as_text, name="grow", until=Fixed(60)).run_sync("", store=store, run_id="r").output
    with SqliteStore(path) as store:
        assert store.decode(store.record("r", "grow/59/as_text").data)["output"] == output.replace("é", "*")


def test_a_subclass_with_logs_of_its_own_loses_no_content(path):
    class Padding:
        def __init__(self, log):
            self.log = log

        def __getattr__(self, name):
            return getattr(self.log, name)

        def put(self, record):
            self.log.put(record._replace(data=f"{record.data} "))

    class Wrapping(SqliteStore):
        async def create(self, *arguments):
            return Padding(await super().create(*arguments))

    with Wrapping(path) as store:
        big.run_sync(store=store, run_id="r")
    require_whole(big.resume_sync("r", store=path))


def test_big_values_survive_a_copy_there_and_back(postgres_url, tmp_path):
    first, last = str(tmp_path / "first.db"), str(tmp_path / "last.db")
    big.run_sync(store=first, run_id="r")
    for source, target in (first, postgres_url), (postgres_url, last):
        with open_store(source) as store, open_store(target) as other:
            other.import_run(store.export_run("r"))
        require_whole(big.resume_sync("r", store=target))


def test_a_cached_array_outlives_its_run(location):
    calls = []
    agent = FunctionAgent(lambda _: calls.append(1) or ARRAY, cache=True, version="1")
    with open_store(location) as store:
        store.delete(agent.run_sync(store=store).run_id)
    calls.clear()
    assert np.array_equal(agent.run_sync(store=location).output, ARRAY)
    assert calls == []


@pytest.mark.parametrize(
    ("damage", "message"),
    [("DELETE FROM media", "not in this store"), ("UPDATE media SET data = x'00'", "fails its checksum")],
)
def test_a_lost_or_damaged_content_is_an_error(path, damage, message):
    big.run_sync(store=path, run_id="r")
    with closing(connect(path)) as connection, connection:
        connection.execute(damage)
    for address in "top/make", "top/grow/59/as_text":
        with SqliteStore(path) as store, pytest.raises(StoreError, match=message):
            store.decode(store.record("r", address).data)


def test_plain_reading_fetches_only_if_given_the_store(store):
    text = big.run_sync(store=store, run_id="r").state["text"]
    grown, made = (store.record("r", address).data for address in ("top/grow/59/as_text", "top/make"))
    assert plain.read(grown, store)["output"] == text
    assert plain.read(grown)["output"] == f"[a value of {len(store.encode(text)):,} characters]"
    shown = {"array": "[an array of shape (500, 400), 1,600,000 bytes]", "bytes": "[1,600,000 bytes]"}
    assert plain.read(made, store)["output"] == shown
