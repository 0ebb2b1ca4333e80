"""A stored run can show each request as its model got it."""

import base64
import dataclasses
import itertools
import json
import random
import shutil

import anyio
import pytest
from pydantic import BaseModel

from loopwright import LlmAgent, LoopAgent, MapAgent, Media, RunFailed, SequentialAgent, load, tool
from loopwright.conditions import LlmJudge
from loopwright.debugger.prompts import prompt_of
from loopwright.models import FallbackModel, Message, ModelError, ToolCall
from loopwright.store import SqliteStore, Store, open_store
from loopwright.testing import FunctionModel, ScriptedModel, call
from tests.durable.format_1 import make

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 40


@pytest.fixture
def store(location):
    with open_store(location) as opened:
        yield opened


@pytest.fixture
def sqlite(tmp_path):
    with SqliteStore(tmp_path / "own.db") as opened:
        yield opened


def words(seed, count):
    draw = random.Random(seed)
    return " ".join(f"{draw.getrandbits(24):x}{'.' * (draw.random() < 0.1)}" for _ in range(count))


async def look(page: int) -> str:
    """Read a page."""
    return words(page, 60)


def reader(turns):
    return ScriptedModel([*(call("look", page=page) for page in range(turns)), "done"])


def model_calls(store, run_id):
    return [record.address for record in store.records(run_id) if record.agent.endswith("/model")]


def shown(store, run_id):
    return [prompt_of(store, run_id, address).request for address in model_calls(store, run_id)]


def sent(*models):
    requests = [request for model in models for request in model.requests]
    return [dataclasses.replace(request, tools=list(request.tools)) for request in requests]


def stored_bytes(store, *run_ids):
    records = [record for run_id in run_ids for record in store.records(run_id) if record.kind == "content"]
    return sum(len(record.address) + len(record.data) for record in records)


def newest_and_a_count(step):
    step.messages[0] = Message.user(f"Turn {step.number}.")
    step.instructions += f" It is turn {step.number}."


WAYS = {
    "plain": {},
    "window": {"max_history_tokens": 2500},
    "prepared": {"prepare_step": newest_and_a_count},
    "state": {"memory": "state"},
}


@pytest.mark.parametrize("way", WAYS)
def test_each_turn_is_shown_as_it_was_sent(store, way):
    model, options = reader(25), {"temperature": 0.5, "max_tokens": 99, "thinking": "low", "settings": {"seed": 7}}
    agent = LlmAgent(model, instructions=words(0, 900), tools=[look], max_turns=30, **options, **WAYS[way])
    result = agent.run_sync(["Compare", Media(PNG), words(1, 900)], store=store)
    assert shown(store, result.run_id) == sent(model)
    assert prompt_of(store, result.run_id, "llm/3/model").model == model.identity


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_the_store_grows_in_step_with_a_conversation(sqlite, way):
    def size(turns):
        agent = LlmAgent(reader(turns), instructions=words(0, 900), tools=[look], max_turns=None, **WAYS[way])
        return stored_bytes(sqlite, agent.run_sync("Read.", store=sqlite).run_id)

    short, long = size(50), size(200)
    assert long < 4.5 * short
    assert long < 200 * 6000


@pytest.mark.slow
def test_a_transcript_in_a_template_and_a_document_in_every_item_are_kept_once(store):
    async def extend(transcript):
        return f"{transcript}\n{words(len(transcript), 100)}"

    model = ScriptedModel(["ok"] * 120)
    asking = LlmAgent(model, prompt="Now: ${input}. Well?", output_mapping="${input}")
    result = LoopAgent(SequentialAgent([extend, asking]), max_iterations=100).run_sync(
        "", store=store, run_id="transcript"
    )
    prompts = [r for r in store.records("transcript") if r.kind == "content" and not r.data.startswith('"')]
    assert sum(len(record.data) for record in prompts) < sum(len(r.messages[0].text) for r in model.requests) / 5
    document = words(2, 10_000)
    each = MapAgent(LlmAgent(model, prompt="${input} ${state.document}"), concurrency=1)
    result = each.run_sync(list(range(20)), state={"document": document}, store=store)
    assert stored_bytes(store, result.run_id) < 3 * len(document)
    assert shown(store, "transcript") + shown(store, result.run_id) == sent(model)


@pytest.mark.slow
def test_a_conversation_that_pauses_at_every_turn_stores_no_more(store):
    def size(needs_approval):
        agent = LlmAgent(model := reader(12), tools=[tool(look, needs_approval=needs_approval)])
        result = agent.run_sync("Read.", store=store)
        while result.pending:
            result = agent.resume_sync(result.run_id, store=store, answers={result.pending[0].id: True})
        assert shown(store, result.run_id) == sent(model)
        return stored_bytes(store, result.run_id)

    assert size(True) < 1.2 * size(False)


@pytest.mark.slow
@pytest.mark.parametrize("has_team", [False, True])
def test_a_session_is_not_stored_again_by_each_of_its_runs(store, has_team):
    numbers, requests = itertools.count(), []

    def reply(request):
        requests.append(dataclasses.replace(request, messages=list(request.messages), tools=list(request.tools)))
        if request.tools and len(requests) % 2:
            return ToolCall(request.tools[0].name)
        return words(next(numbers), 100)

    model = FunctionModel(reply)
    team = [LlmAgent(model, name="billing", handoffs=["desk"])] if has_team else []
    agent = LlmAgent(model, name="desk", handoffs=team)
    runs = [agent.run_sync(f"Question {number}", store=store, session="ann").run_id for number in range(10)]
    assert [request for run_id in runs for request in shown(store, run_id)] == requests
    assert stored_bytes(store, runs[-1]) < 1.2 * stored_bytes(store, runs[1])


class Answer(BaseModel):
    value: int


def test_retries_for_output_and_judges_are_shown(store):
    writer = ScriptedModel(["no JSON", {"value": 1}])
    judge = ScriptedModel([{"reason": "Fine.", "score": 90, "met": True}])
    agent = LoopAgent(LlmAgent(writer, output_type=Answer), until=LlmJudge("Good?", model=judge))
    result = agent.run_sync("Count.", store=store)
    assert shown(store, result.run_id) == sent(writer, judge)
    assert prompt_of(store, result.run_id, "loop/0/judge/model").request == sent(judge)[0]


@pytest.mark.parametrize("ending", ["failed", "timed out", "cancelled"])
def test_a_call_that_never_ended_is_shown(store, ending):
    async def main(run_id, timeout):
        async def reply(request):
            asked.append(run_id)
            if ending == "failed":
                raise ModelError("down")
            if ending == "cancelled":
                scope.cancel()
            await anyio.sleep_forever()

        agent = LlmAgent(FunctionModel(reply), timeout=timeout if ending == "timed out" else None)
        with anyio.CancelScope() as scope, pytest.raises(RunFailed):
            await agent.run("Hello", store=store, run_id=run_id)

    asked, timeout = [], 0.02
    while not asked:  # on a busy machine, the time may be up before the model is asked
        anyio.run(main, str(timeout), timeout)
        timeout *= 2
    assert prompt_of(store, asked[0], "llm/model").request.messages == [Message.user("Hello")]


def test_the_prompt_is_that_of_the_model_that_answered(sqlite):
    def picture() -> Media:
        return Media(PNG)

    blind = ScriptedModel([call("picture"), "done"])
    blind.media_types = ()
    model = FallbackModel([FunctionModel(lambda request: ModelError("down", retryable=True)), blind])
    result = LlmAgent(model, tools=[picture]).run_sync("Look.", store=sqlite)
    assert shown(sqlite, result.run_id) == sent(blind)
    assert prompt_of(sqlite, result.run_id, "llm/1/model").model == blind.identity


def test_secrets_in_settings_stay_out(store):
    schema = {"type": "json_schema", "properties": {"password": {"type": "string"}}}
    settings = {
        "api_key": "SECRET",
        "extra_headers": {"X-Team": "SECRET"},
        "servers": [{"url": "https://ann:SECRET@example.com/a?sig=SECRET", "authorization_token": "SECRET"}],
        "proxy": "https://SECRET@example.com",
        "note": "Bearer SECRET",
        "client": object(),
        "max_output_tokens": 5,
        "response_format": schema,
    }
    result = LlmAgent(ScriptedModel(["ok"]), settings=settings).run_sync("Hi", store=store)
    assert not [record for record in store.records(result.run_id) if "SECRET" in record.data]
    kept = prompt_of(store, result.run_id, "llm/model").request.settings
    assert kept["servers"][0]["url"] == "https://ann:[hidden]@example.com/a?sig=[hidden]"
    assert (kept["max_output_tokens"], kept["response_format"], kept["client"]) == (5, schema, "<object>")


def test_prompts_pass_through_encode_and_decode(location):
    with open_store(location) as plain:
        kind = type(plain)

    class Scrambled(kind):
        def encode(self, value):
            return base64.b85encode(super().encode(value).encode()).decode()

        def decode(self, data):
            return super().decode(base64.b85decode(data).decode())

    with Scrambled(location) as store:
        result = LlmAgent(model := reader(2), tools=[look]).run_sync(["A private task", Media(PNG)], store=store)
        assert not [record for record in store.records(result.run_id) if "private" in record.data]
        assert shown(store, result.run_id) == sent(model)


class Released:
    """A store with only what the first release asked for."""

    def __init__(self, inner):
        self.compact = False
        for name in filter(lambda name: not name.startswith("_"), vars(Store)):
            setattr(self, name, getattr(inner, name))


def test_a_store_of_ones_own_keeps_prompts(sqlite):
    store = Released(sqlite)
    result = LlmAgent(model := reader(2), tools=[look]).run_sync(["Look", Media(PNG)], store=store)
    assert shown(store, result.run_id) == sent(model)


@pytest.mark.slow
def test_a_fork_keeps_the_earlier_prompts_and_none_of_the_later(store):
    first, second = reader(6), ScriptedModel(["enough"])
    agent = LlmAgent(tools=[look])
    source = agent.run_sync("Read.", store=store, model=first).run_id
    fork = agent.fork_sync(source, at="llm/3", store=store, model=second).run_id
    store.delete(source)
    assert shown(store, fork) == sent(first)[:3] + sent(second)
    assert not [record for record in store.records(fork) if words(4, 60) in record.data]


def test_retrying_failed_items_keeps_the_prompts_that_share_their_pieces(store):
    model = ScriptedModel([ModelError("odd"), "two", "one"])
    agent = MapAgent(LlmAgent(model, instructions="Be brief."), concurrency=1, continue_on_error=True)
    run_id = agent.run_sync(["1", "2"], store=store).run_id
    assert prompt_of(store, run_id, "map/0/llm/model").request == sent(model)[0]
    assert agent.resume_sync(run_id, store=store, retry_failed=True).output == ["one", "two"]
    assert shown(store, run_id) == sent(model)[1:]


def test_prompts_move_with_a_run_and_leave_with_it(store, tmp_path):
    with SqliteStore(tmp_path / "first.db") as first:
        LlmAgent(model := reader(2), tools=[look]).run_sync(["Look", Media(PNG)], store=first, run_id="r")
        store.import_run(first.export_run("r"))
    assert shown(store, "r") == sent(model)
    store.delete("r")
    LlmAgent(reader(0)).run_sync("Another", store=store, run_id="r")
    assert stored_bytes(store, "r") < 500


def test_recording_adds_no_commit(tmp_path):
    class Counting(SqliteStore):
        async def create(self, run_id, *others):
            log = await super().create(run_id, *others)
            commit = log.commit
            log.commit = lambda **options: commits.append(run_id) or commit(**options)
            return log

    commits = []
    with Counting(tmp_path / "runs.db") as store:
        for run_id in ("on", "off"):
            LlmAgent(reader(3), tools=[look]).run_sync("Go", store=store, run_id=run_id, capture_content=run_id == "on")
    assert commits.count("on") == commits.count("off") > 3


@pytest.mark.slow
def test_a_prompt_is_read_and_a_run_resumed_without_the_rest(tmp_path):
    class Counting(SqliteStore):
        decoded = ()

        def decode(self, data):
            self.decoded += (data,)
            return super().decode(data)

    with Counting(tmp_path / "runs.db") as store:
        agent = LlmAgent(reader(15), tools=[look])
        run_id = agent.run_sync("Read.", store=store).run_id
        contents = {record.data for record in store.records(run_id) if record.kind == "content"}
        agent.resume_sync(run_id, store=store)
        assert store.decoded and contents.isdisjoint(store.decoded)
        store.decoded, store.records = (), None
        assert len(prompt_of(store, run_id, "llm/1/model").request.messages) == 3
        assert len(store.decoded) < 12


def test_it_can_be_turned_off_for_good(store, tmp_path):
    agent = LlmAgent(instructions="A private rule", tools=[tool(look, needs_approval=True)])
    paused = agent.run_sync("Read.", store=store, model=reader(1), capture_content=False)
    services = {"store": store, "model": FunctionModel(lambda request: "done")}
    agent.resume_sync(paused.run_id, answers={paused.pending[0].id: True}, **services)
    fork = agent.fork_sync(paused.run_id, at="llm/1", **services)
    (file := tmp_path / "quiet.yaml").write_text(json.dumps({"type": "llm", "capture_content": False}))
    for run_id in (paused.run_id, fork.run_id, load(file).run_sync("Hi", **services).run_id):
        assert stored_bytes(store, run_id) == 0
        assert "`capture_content` off" in prompt_of(store, run_id, model_calls(store, run_id)[-1]).missing


@pytest.mark.slow
def test_a_missing_prompt_says_why(tmp_path, sqlite):
    agent = LlmAgent(FunctionModel(lambda request: "ok"), cache=True)
    with SqliteStore(tmp_path / "small.db", compact=True) as compact:
        assert "compact" in prompt_of(compact, agent.run_sync("Hi", store=compact).run_id, "llm/model").missing
    _, cached = (agent.run_sync("Hi", store=sqlite).run_id for _ in range(2))
    assert "cache" in prompt_of(sqlite, cached, "llm/model").missing
    assert "no record" in prompt_of(sqlite, cached, "llm/7/model").missing
    with SqliteStore(shutil.copy(make.FILE, tmp_path / "old.db")) as old:
        assert "format 1" in prompt_of(old, "kept", model_calls(old, "kept")[0]).missing
    _, later = (agent.run_sync(text, store=sqlite, session="ann").run_id for text in ("One", "Two"))
    with SqliteStore(tmp_path / "other.db") as other:
        other.import_run(sqlite.export_run(later))
        assert "the session 'ann'" in prompt_of(other, later, "llm/0/model").missing
