"""Media in a store."""

import base64
import shutil
import sqlite3
from contextlib import closing

import pytest

from loopwright import FunctionAgent, HumanAgent, LlmAgent, LoopAgent, Media, SequentialAgent, StoreError, tool
from loopwright.conditions import Fixed
from loopwright.store import SqliteStore
from loopwright.testing import ScriptedModel, call
from tests.durable.format_2 import make
from tests.support.media import image, png

SIDE = 600
ONE_COPY = SIDE * SIDE
passing_on = LoopAgent(FunctionAgent(lambda scan: scan, name="same"), name="rounds", until=Fixed(3))


def scramble(data, key):
    return data.translate(bytes(byte ^ key for byte in range(256)))


class Encrypting(SqliteStore):
    key = 0x55

    def encode(self, value):
        return scramble(super().encode(value).encode(), self.key).hex()

    def decode(self, data):
        return super().decode(scramble(bytes.fromhex(data), self.key).decode())


class OtherKey(Encrypting):
    key = 0x33


class Wrapping:
    """A store of the user's own, which forwards all but its encoding."""

    def __init__(self, path):
        self._inner = SqliteStore(path)

    def __getattr__(self, name):
        return getattr(self._inner, name)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._inner.close()

    def encode(self, value):
        return scramble(self._inner.encode(value).encode(), 7).hex()

    def decode(self, data):
        return self._inner.decode(scramble(bytes.fromhex(data), 7).decode())


for name in ("compact", "create", "claim", "info", "runs", "records", "cancel", "prune", "recall", "remember"):
    setattr(Wrapping, name, property(lambda self, name=name: getattr(self._inner, name)))


def copies(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT count(*) FROM media").fetchone()[0]


@pytest.mark.slow
@pytest.mark.parametrize("compact", [False, True])
def test_iterations_turns_and_runs_share_one_copy(store, compact):
    def keep(scan, ctx):
        ctx.state.append("seen", scan)
        return image(side=SIDE)

    loop = LoopAgent(keep, until=Fixed(30), checkpoint_interval=5)
    looker = LlmAgent(tools=[tool(lambda n: image(side=SIDE), name="look", cache=True)], check_input=lambda text: None)
    for _ in range(3):
        model = ScriptedModel([*(call("look", n=n) for n in range(5)), "ok"])
        with SqliteStore(store, compact=compact, synchronous="OFF") as opened:
            assert SequentialAgent([loop, looker]).run_sync(image(side=SIDE), model=model, store=opened).output == "ok"
    assert ONE_COPY < store.stat().st_size < 2 * ONE_COPY


@pytest.mark.parametrize("kind", [SqliteStore, Encrypting, Wrapping])
def test_a_run_resumes_once_the_file_is_gone(kind, store, tmp_path):
    (file := tmp_path / "scan.png").write_bytes(png(side=40))
    agent = SequentialAgent([passing_on, LlmAgent(needs_approval=True)])
    with kind(store) as opened:
        paused = agent.run_sync(Media(file), store=opened)
        assert "scan.png" in opened.info(paused.run_id).details["pending"][0]["input"]
    file.unlink()
    model = ScriptedModel(["ok"])
    with kind(store) as opened:
        agent.resume_sync(paused.run_id, store=opened, model=model, answers={paused.pending[0].id: True})
    [media] = model.requests[0].messages[0].media
    assert (media.name, media.media_type, media.data) == ("scan.png", "image/png", png(side=40))
    on_disk = b"".join(path.read_bytes() for path in tmp_path.glob("runs.db*"))
    pieces = [media.data[start : start + 30] for start in (300, 1200)]
    assert any(piece in on_disk for piece in pieces) == (kind is SqliteStore)
    assert not any(base64.b64encode(piece) in on_disk for piece in pieces)


def test_a_file_of_format_1_takes_media(store):
    shutil.copy(make.FILE.parents[1] / "format_1/runs.db", store)
    run_id = passing_on.run_sync(image(), store=store).run_id
    assert (passing_on.resume_sync(run_id, store=store).output.data, copies(store)) == (png(), 1)


def test_stores_with_two_keys_share_a_file(store):
    for kind in (Encrypting, OtherKey, Encrypting):
        with kind(store) as opened:
            run_id = passing_on.run_sync(image(), store=opened).run_id
        with kind(store) as opened:
            assert passing_on.resume_sync(run_id, store=opened).output.data == png()
    assert copies(store) == 2


def test_a_fork_outlives_its_source_and_the_last_holder_frees_the_content(store):
    with SqliteStore(store) as opened:
        passing_on.run_sync(image(side=SIDE), store=opened, run_id="source")
        passing_on.fork_sync("source", at="rounds/1", store=opened, run_id="fork")
        opened.delete("source")
    with SqliteStore(store) as opened:
        assert passing_on.resume_sync("fork", store=opened).output.data == png(side=SIDE)
        assert opened.prune(older_than=0) == ["fork"]
    assert store.stat().st_size < ONE_COPY / 4


def test_a_fork_holds_what_it_only_inherited(store):
    agent = SequentialAgent(
        [FunctionAgent(lambda _: image(), name="a", output_key="scan"), repr, HumanAgent("Ok?", name="b")], name="top"
    )
    with SqliteStore(store) as opened:
        agent.run_sync(store=opened, run_id="source")
        agent.fork_sync("source", at="top/b", store=opened, run_id="fork")
        opened.delete("source")
    assert agent.resume_sync("fork", store=store).state["scan"].data == png()


def test_the_cache_holds_its_own(store):
    made = []
    agent = FunctionAgent(lambda _: made.append(1) or image(), cache=True)
    with SqliteStore(store) as opened:
        opened.delete(agent.run_sync(store=opened).run_id)
    with SqliteStore(store) as opened:
        assert (agent.run_sync(store=opened).output.data, made) == (png(), [1])
        opened.prune(older_than=0)
    assert copies(store) == 0


def test_encode_alone_is_whole(store, tmp_path):
    with SqliteStore(store) as one, SqliteStore(tmp_path / "other.db") as other:
        assert other.decode(one.encode({"scan": image()}))["scan"].data == png()


@pytest.mark.parametrize(
    ("damage", "problem"), [("DELETE FROM media", "not in this store"), ("UPDATE media SET data = 'x'", "checksum")]
)
def test_a_lost_content_is_an_error(store, damage, problem):
    run_id = passing_on.run_sync(image(), store=store).run_id
    with closing(sqlite3.connect(store)) as connection, connection:
        connection.execute(damage)
    with pytest.raises(StoreError, match=problem):
        passing_on.resume_sync(run_id, store=store)
