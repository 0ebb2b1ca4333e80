"""A conversation that spans runs."""

import json
import subprocess
import sys
import textwrap
import threading
import types

import anyio
import pytest

import loopwright
from loopwright import (
    FunctionAgent,
    LlmAgent,
    MapAgent,
    Media,
    RunConflict,
    RunFailed,
    SampleAgent,
    SequentialAgent,
    UsageError,
    WaitAgent,
    tool,
    wake_sync,
)
from loopwright.accumulators import Vote
from loopwright.conditions import Fixed
from loopwright.events import Question, ToolCallUpdate
from loopwright.guards import Budget
from loopwright.models import ModelError
from loopwright.store import SqliteStore, open_store
from loopwright.testing import FunctionModel, ScriptedModel, call

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 200
echo = FunctionModel(lambda request: f"re {request.messages[-1].text}")
refunds = []


def note(text: str, ctx) -> str:
    ctx.state.append("notes", text)
    return "noted"


@tool(needs_approval=True)
def refund(order: str) -> str:
    refunds.append(order)
    return "refunded"


@pytest.fixture
def kept(location):
    refunds.clear()
    with open_store(location) as opened:
        yield opened


@pytest.fixture
def local(store):
    refunds.clear()
    with SqliteStore(store) as opened:
        yield opened


def said(messages):
    return [m.text or "; ".join([c.name for c in m.calls] + [r.content for r in m.results]) for m in messages]


def send(agent, text, store, *replies, **options):
    model = ScriptedModel(replies) if replies else echo
    return agent.run_sync(text, store=store, session="ann", model=model, **options)


@pytest.mark.slow
def test_a_session_keeps_messages_calls_and_state_apart_from_other_sessions(kept):
    agent = LlmAgent(name="clerk", tools=[note])
    send(agent, "one", kept, call("note", text="a"), "ok", state={"plan": "gold"})
    agent.run_sync("other", store=kept, session="bob", model=echo)
    last = send(agent, "two", kept, call("note", text="b"), "fine")
    session = kept.session("ann")
    assert said(session.messages) == ["one", "note", "noted", "ok", "two", "note", "noted", "fine"]
    assert (session.messages, session.run_id, session.agent) == (last.messages, last.run_id, "clerk")
    assert session.state == last.state == {"plan": "gold", "notes": ["a", "b"]}
    assert len({c.id for message in session.messages for c in message.calls}) == 2
    assert (kept.sessions(), len(kept.runs())) == (["bob", "ann"], 3)


@pytest.mark.slow
def test_space_is_linear_in_the_length_of_the_conversation(local):
    agent, sizes = LlmAgent(tools=[note]), []
    for _ in range(20):
        before = sum(len(record.data) for record in local.session_records("ann"))
        run_id = send(agent, "x" * 500, local, call("note", text="y" * 500), "z" * 500).run_id
        sizes.append(sum(len(r.data) for r in [*local.records(run_id), *local.session_records("ann")]) - before)
    assert sizes[-1] < sizes[1] * 1.05


def test_pruning_leaves_a_session_and_its_media_and_deleting_it_takes_its_runs(kept):
    agent = LlmAgent()
    kept.delete(send(agent, ["look", Media(PNG)], kept, "a cat").run_id)
    send(agent, "two", kept)
    kept.prune(older_than=0, statuses=["completed", "stopped", "paused", "cancelled", "failed", "crashed"])
    assert send(agent, "three", kept).messages[0].media[0].data == PNG
    assert all(len(record.data) < 2000 for record in kept.session_records("ann"))
    assert (kept.delete_session("ann"), kept.delete_session("ann")) == (True, False)
    assert (kept.sessions(), kept.runs(), kept.session("ann").messages) == ([], [], [])
    assert said(send(agent, "anew", kept).messages) == ["anew", "re anew"]


def test_values_pass_through_an_overridden_encode(store):
    class Mirrored(SqliteStore):
        def encode(self, value):
            return super().encode(value)[::-1]

        def decode(self, data):
            return super().decode(data[::-1])

    with Mirrored(store) as kept:
        send(LlmAgent(), "my secret", kept, state={"pin": "hidden"})
        assert (kept.session("ann").messages[0].text, kept.session("ann").state) == ("my secret", {"pin": "hidden"})
        assert not any("secret" in r.data or "hidden" in r.data for r in kept.session_records("ann"))


@pytest.mark.anyio
async def test_messages_at_once_take_turns(local):
    async def slow(request):
        await anyio.sleep(0.01)
        return f"re {request.messages[-1].text} after {len(request.messages) - 1}"

    agent = LlmAgent(FunctionModel(slow))
    async with anyio.create_task_group() as tasks:
        for number in range(5):
            tasks.start_soon(lambda n=number: agent.run(f"m{n}", store=local, session="ann"))
    texts = said(local.session("ann").messages)
    assert sorted(texts[::2]) == [f"m{n}" for n in range(5)]
    assert texts[1::2] == [f"re {text} after {2 * index}" for index, text in enumerate(texts[::2])]


def child(code, *arguments):
    head = "import os, sys\nfrom loopwright import *\nfrom loopwright.testing import *\n"
    return subprocess.Popen([sys.executable, "-c", head + textwrap.dedent(code), *arguments])


@pytest.mark.slow
def test_messages_from_two_processes_take_turns(kept, location, tmp_path):
    code = """
        import time
        agent = LlmAgent(FunctionModel(lambda r: time.sleep(0.02) or f"re {r.messages[-1].text} {len(r.messages)}"))
        open(sys.argv[3] + sys.argv[2], "w").close()
        while not all(os.path.exists(sys.argv[3] + who) for who in "ab"):
            time.sleep(0.005)
        for n in range(6):
            agent.run_sync(f"{sys.argv[2]}{n}", store=sys.argv[1], session="ann")
    """
    with child(code, location, "a", f"{tmp_path}/") as first, child(code, location, "b", f"{tmp_path}/") as second:
        assert (first.wait(120), second.wait(120)) == (0, 0)
    texts = said(kept.session("ann").messages)
    assert sorted(texts[::2]) == [f"{who}{n}" for who in "ab" for n in range(6)]
    assert texts[1::2] == [f"re {text} {2 * index + 1}" for index, text in enumerate(texts[::2])]


class Killed(BaseException):
    pass


class Mortal(SqliteStore):
    """Dies at a chosen commit: neither that one nor any later one is made."""

    left = 10**6

    def _log_of(self, run_id):
        log = super()._log_of(run_id)
        commit = log.commit

        async def mortal_commit(**options):
            self.left -= 1
            if self.left < 0:
                raise Killed
            await commit(**options)

        log.commit = mortal_commit
        return log


@pytest.mark.slow
@pytest.mark.parametrize("then", ["send", "wake"])
def test_a_kill_at_any_commit_loses_and_repeats_nothing(tmp_path, then):
    paid, outcomes = [], set()

    def pay(ctx) -> str:
        paid.append(1)
        ctx.state["paid"] = True
        return "paid"

    def reply(request):
        last = request.messages[-1]
        return call("pay") if last.text == "pay" else "done" if last.results else f"re {last.text}"

    agent = LlmAgent(FunctionModel(reply), name="clerk", tools=[pay])
    for commits in range(20):
        paid.clear()
        with Mortal(path := tmp_path / f"{commits}.db") as dying:
            agent.run_sync("hi", store=dying, session="ann")
            dying.left = commits
            try:
                agent.run_sync("pay", store=dying, session="ann")
                break
            except (Killed, BaseExceptionGroup):
                pass
        with SqliteStore(path) as kept:
            if then == "wake":
                for result in wake_sync(agent, store=kept):
                    if result.pending:
                        answers = {result.pending[0].id: {"output": "paid"} if paid else True}
                        agent.resume_sync(result.run_id, store=kept, answers=answers)
            result = agent.run_sync("next", store=kept, session="ann")
            wake_sync(agent, store=kept)
            assert kept.session("ann").messages == result.messages
            assert "crashed" not in [run.status for run in kept.runs()]
        texts = said(result.messages)
        assert (texts[:2], texts[-2:]) == (["hi", "re hi"], ["next", "re next"])
        outcomes.add(middle := tuple(text.partition(",")[0].partition(":")[0] for text in texts[2:-2]))
        assert len(paid) == ("paid" in middle or "Interrupted" in middle)
        assert then == "wake" or result.state.get("paid", False) == ("paid" in middle)
    whole = ("pay", "pay", "paid", "done")
    cut = {(), (*whole[:2], "Not run"), (*whole[:2], "Interrupted"), whole[:3]}
    assert outcomes == {whole, *(cut if then == "send" else ())}


def test_a_crashed_run_that_was_deleted_leaves_a_note(store):
    with Mortal(store) as dying, pytest.raises((Killed, BaseExceptionGroup)):
        dying.left = 2
        send(LlmAgent(tools=[note]), "one", dying, call("note", text="a"), "ok")
    with SqliteStore(store) as kept:
        kept.prune(older_than=0, statuses=["crashed"])
        lost, *rest = said(send(LlmAgent(), "two", kept).messages)
    assert "Tools may have run" in lost
    assert rest == ["two", "re two"]


@pytest.mark.parametrize("options", [{}, {"timeout": 60}])
def test_a_tool_that_ran_before_a_failure_is_remembered(local, options):
    agent = LlmAgent(tools=[note], **options)
    with pytest.raises(RunFailed):
        send(agent, "one", local, call("note", text="a"), ModelError("down"))
    assert said(send(agent, "two", local).messages) == ["one", "note", "noted", "two", "re two"]


def test_a_tool_that_ran_in_a_failed_attempt_is_remembered(local):
    send(
        LlmAgent(tools=[note], retry={"times": 1, "delay": 0}),
        "one",
        local,
        call("note", text="a"),
        ModelError("down"),
        "ok",
    )
    other, *rest = said(local.session("ann").messages)
    assert other.endswith('note({"text": "a"}) gave: noted')
    assert rest == ["one", "ok"]


def test_a_message_that_failed_unanswered_is_left_out_until_it_is_resumed(local):
    agent = LlmAgent()
    with pytest.raises(RunFailed) as failure:
        send(agent, "one", local, ModelError("refused"))
    assert local.session("ann").messages == []
    agent.resume_sync(failure.value.result.run_id, store=local, model=echo)
    assert said(local.session("ann").messages) == ["one", "re one"]


@pytest.mark.slow
def test_it_goes_on_after_a_stop_whose_run_can_then_only_be_forked(local):
    agent = LlmAgent(name="clerk", tools=[note], guards=[Budget(tool_calls=1)])
    first = send(agent, "zero", local)
    stopped = send(agent, "one", local, call("note", text="a"), call("note", text="b"))
    texts = said(send(agent, "two", local).messages)
    assert (stopped.status, texts[2:6], texts[6][:7]) == ("stopped", ["one", "note", "noted", "note"], "Not run")
    with pytest.raises(RunConflict, match="has gone on"):
        agent.resume_sync(stopped.run_id, store=local)
    fork = agent.fork_sync(stopped.run_id, at="clerk/0", store=local, model=echo)
    assert said(agent.resume_sync(fork.run_id, store=local).messages) == ["zero", "re zero", "one", "re one"]
    assert agent.resume_sync(first.run_id, store=local).messages == first.messages
    assert said(local.session("ann").messages) == texts
    local.delete_session("ann")
    send(agent, "another", local)
    with pytest.raises(UsageError, match="which this store does not have"):
        agent.resume_sync(fork.run_id, store=local)


@pytest.mark.anyio
async def test_it_goes_on_after_a_cancel_within_a_tool(local, server):
    async def hang() -> str:
        await anyio.sleep_forever()

    agent = LlmAgent(server.model(), tools=[hang])
    server.add(call("hang"), "ok")
    async with agent.stream("one", store=local, session="ann", only=[ToolCallUpdate]) as run:
        async for event in run:
            if event.state == "running":
                run.cancel()
        await agent.run("two", store=local, session="ann")
    _, asked, answered, _ = server.requests[-1].body["messages"]
    assert answered["tool_call_id"] == asked["tool_calls"][0]["id"]
    assert "may or may not" in answered["content"]


def test_a_message_is_refused_while_an_approval_is_pending(kept):
    agent = LlmAgent(tools=[refund, note])
    send(agent, "zero", kept, call("note", text="a"), "ok")
    paused = send(agent, "one", kept, call("refund", order="A1"))
    with pytest.raises(RunConflict, match=paused.run_id):
        send(agent, "two", kept)
    session = kept.session("ann")
    changed = LlmAgent(tools=[refund, note, tool(len, name="count", parameters={"type": "object"})])
    done = changed.resume_sync(session.run_id, store=kept, answers={session.pending[0].id: True}, model=echo)
    assert (refunds, done.state, kept.session("ann").pending) == (["A1"], {"notes": ["a"]}, [])
    assert said(send(agent, "two", kept).messages)[4:] == ["one", "refund", "refunded", "re ", "two", "re two"]


def test_cancelling_the_paused_run_withdraws_its_approval(local):
    agent = LlmAgent(tools=[refund])
    paused = send(agent, "one", local, call("refund", order="A1"))
    local.cancel(paused.run_id)
    assert said(send(agent, "two", local).messages)[2].startswith("Not run")
    with pytest.raises(RunConflict, match="has gone on"):
        agent.resume_sync(paused.run_id, store=local, answers={paused.pending[0].id: True})
    assert refunds == []


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_message_is_refused_while_a_live_question_or_a_signal_is_awaited(local):
    agent = LlmAgent(ScriptedModel([call("refund", order="A1")]), tools=[refund])
    async with agent.stream("one", store=local, session="ann", wait=True, only=[Question]) as run:
        await anext(run)
        with pytest.raises(RunConflict, match="waits for"):
            await agent.run("two", store=local, session="ann")
    waiting = SequentialAgent([LlmAgent(echo), WaitAgent(signal="paid")])
    await waiting.run("one", store=local, session="bob")
    with pytest.raises(RunConflict, match="waits for"):
        await waiting.run("two", store=local, session="bob")


@pytest.mark.slow
def test_an_agent_at_any_depth_goes_on_but_not_one_that_is_a_tool_or_has_its_own_history(local):
    count = FunctionModel(lambda request: f"saw {len(request.messages)}")
    helper = LlmAgent(count, name="helper")
    flow = SequentialAgent([str.strip, LlmAgent(tools=[helper]), LlmAgent(count, name="last", history=[])])
    for _ in range(2):
        assert send(flow, " one ", local, call("helper", input="?"), "ok").output == "saw 1"
    assert said(local.session("ann").messages) == ["one", "helper", "saw 1", "ok"] * 2


def test_of_several_agents_the_first_message_and_the_last_exchange_are_kept(local):
    send(SequentialAgent([LlmAgent(), LlmAgent(prompt="Polish: ${input}")]), "one", local, "draft", "final")
    assert said(local.session("ann").messages) == ["one", "Polish: draft", "final"]
    redacting = LlmAgent(check_input=lambda text: text.replace("1234", "*"))
    send(SequentialAgent([LlmAgent(), redacting]), "pin 1234", local, "it is 1234", "ok")
    assert said(local.session("ann").messages)[3:] == ["it is *", "ok"]


def test_a_map_keeps_each_items_exchange_in_the_order_of_the_items(local):
    last_is_done = threading.Event()

    def in_reverse(text):
        assert text != "0" or last_is_done.wait(60)
        return text

    def reply(request):
        if (text := request.messages[-1].text) == "5":
            raise ValueError("refused")
        return f"re {text}"

    body = SequentialAgent(
        [in_reverse, LlmAgent(FunctionModel(reply)), lambda text: text == "re 11" and last_is_done.set()]
    )
    items = [f"{number}" for number in range(12)]
    send(MapAgent(body, concurrency=4, continue_on_error=True), items, local)
    assert said(local.session("ann").messages) == [
        text for item in items if item != "5" for text in (item, f"re {item}")
    ]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([LlmAgent()], [], ["a b", "re", "re re", "a", "re a", "b", "re b"]),
        ([], [" ".join, LlmAgent()], ["a", "b", "re a re b", "re re a re b"]),
        ([], [" ".join, LlmAgent(check_input=lambda text: "*")], ["*", "re *"]),
    ],
)
def test_a_map_has_its_place_among_other_agents(local, before, after, expected):
    send(SequentialAgent([*before, lambda text: text.split(), MapAgent(LlmAgent()), *after]), "a b", local)
    assert said(local.session("ann").messages) == expected


@pytest.mark.slow
def test_a_map_that_pauses_keeps_each_exchange_once(kept):
    model = FunctionModel(lambda r: call("refund", order="b") if r.messages[-1].text == "b" else "ok")
    agent = MapAgent(LlmAgent(model, tools=[refund]))
    paused = send(agent, ["a", "b", "c"], kept)
    agent.resume_sync(paused.run_id, store=kept, answers={paused.pending[0].id: True})
    assert said(kept.session("ann").messages) == ["a", "ok", "b", "refund", "refunded", "ok", "c", "ok"]


def test_earlier_messages_are_decoded_once_and_cannot_be_changed_by_a_reader(store):
    decoded = []

    class Counting(SqliteStore):
        def decode(self, data):
            decoded.append(data)
            return super().decode(data)

    with Counting(store) as opened:
        for text in ("first", "b", "c", "d"):
            send(LlmAgent(), text, opened, state={"notes": [["kept"]]})
            opened.session("ann").state["notes"][0].append("changed")
        assert sum("re first" in data and "other_calls" in data for data in decoded) == 1
        assert opened.session("ann").state == {"notes": [["kept"]]}
        opened.delete_session("ann")
        send(LlmAgent(), "anew", opened)
        assert said(opened.session("ann").messages) == ["anew", "re anew"]


def test_only_what_the_checks_let_through_is_kept(local):
    agent = LlmAgent(
        check_input=lambda text: text.replace("1234", "*"), check_output=lambda text: text != "rude" and text.upper()
    )
    send(agent, "pin 1234", local)
    with pytest.raises(RunFailed):
        send(agent, "two", local, "rude")
    assert said(local.session("ann").messages) == ["pin *", "RE PIN *"]


def test_a_files_state_is_only_where_a_session_starts(local, tmp_path):
    (file := tmp_path / "chat.json").write_text(json.dumps({"type": "llm", "state": {"plan": "free", "lang": "en"}}))
    send(loopwright.load(file), "one", local, state={"plan": "gold"})
    assert send(loopwright.load(file), "two", local).state == {"plan": "gold", "lang": "en"}


@pytest.mark.parametrize(
    ("agent", "options", "problem"),
    [
        (LlmAgent(), {"store": None}, "needs a name and a store"),
        (LlmAgent(), {"session": " "}, "needs a name and a store"),
        (LlmAgent(), {"session": 7}, "`session` takes a name"),
        (LlmAgent(memory="state"), {}, "cannot go on from a session"),
        (FunctionAgent(str.upper), {}, "cannot go on from a session"),
    ],
)
def test_what_cannot_work_is_refused(local, agent, options, problem):
    with pytest.raises(UsageError, match=problem):
        agent.run_sync("one", **{"store": local, "session": "ann", **options})
    assert (local.runs(), local.sessions()) == ([], [])


def test_a_store_without_sessions_refuses_only_them(local):
    members = ["compact", "encode", "decode", "create", "claim", "info", "runs", "records", "cancel", "prune", "recall"]
    plain = types.SimpleNamespace(**{name: getattr(local, name) for name in [*members, "remember"]})
    with pytest.raises(UsageError, match="does not keep `Sessions`"):
        send(LlmAgent(), "one", plain)
    assert LlmAgent(echo).run_sync("one", store=plain).output == "re one"


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_run_that_took_the_id_of_a_deleted_one_is_no_part_of_its_session(local, is_killed):
    agent = LlmAgent(tools=[refund, note])
    send(agent, "one", local, call("refund", order="A"), run_id="1")
    local.cancel("1")
    local.delete("1")
    if is_killed:

        async def reopen():
            log = await local.claim_session("ann")
            log.put(local.session_records("ann")[-1]._replace(kind="running"))
            await log.commit()
            log.close()

        anyio.run(reopen)
    model = ScriptedModel([call("note", text="Bob's secret"), call("refund", order="B")])
    bobs = agent.run_sync("bob", store=local, session="bob", run_id="1", model=model)
    assert local.session("ann").pending == []
    assert "secret" not in str(send(agent, "two", local).messages)
    assert (local.info("1").status, local.session("bob").pending) == ("paused", bobs.pending)


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True])
def test_a_tool_that_sends_to_its_own_session_is_refused(local, store, is_async):
    def ask(session: str) -> str:
        return LlmAgent().run_sync("inner", store=store, session=session, model=echo).output

    async def ask_async(session: str) -> str:
        return (await LlmAgent().run("inner", store=store, session=session, model=echo)).output

    agent = LlmAgent(tools=[tool(ask_async if is_async else ask, name="ask")], timeout=30)
    texts = said(send(agent, "one", local, call("ask", session="ann"), call("ask", session="bob"), "ok").messages)
    assert "cannot send a message to it" in texts[2]
    assert texts[4:] == ["re inner", "ok"]


def test_a_refused_message_is_left_out_when_a_fallback_answers(local):
    agent = LlmAgent(fallback=lambda _: "Sorry.")
    assert send(agent, "refused", local, ModelError("no")).output == "Sorry."
    assert said(send(agent, "two", local).messages) == ["two", "re two"]


def test_a_message_that_one_agent_answered_is_kept_when_the_next_fails(local):
    agent = SequentialAgent([LlmAgent(name="clerk", tools=[note]), LlmAgent(name="editor")])
    with pytest.raises(RunFailed):
        send(agent, "one", local, call("note", text="a"), "draft", ModelError("no"))
    calls, message = said(local.session("ann").messages)
    assert ("gave: noted" in calls, message) == (True, "one")


def test_a_killed_process_gives_up_its_session_on_postgres_when_its_lease_ends(postgres_url):
    code = """
        from loopwright.store import PostgresStore
        def note(text: str, ctx) -> str:
            ctx.state.append("notes", text)
            return "noted" if text == "a" else os.kill(os.getpid(), 9)
        model = ScriptedModel([call("note", text="a"), call("note", text="b")])
        LlmAgent(tools=[note]).run_sync("one", store=PostgresStore(sys.argv[1], lease=1), session="ann", model=model)
    """
    with child(code, postgres_url) as killed:
        assert killed.wait(120) == -9
    with open_store(postgres_url) as store:
        result = send(LlmAgent(tools=[note]), "two", store)
        texts = said(result.messages)
        assert (texts[:4], texts[5:]) == (["one", "note", "noted", "note"], ["two", "re two"])
        assert "may or may not" in texts[4]
        assert result.state == {"notes": ["a"]}
        assert [run.status for run in store.runs()] == ["completed", "cancelled"]


@pytest.mark.parametrize("concurrency", [1, 3])
def test_the_session_keeps_the_answer_that_was_returned(local, concurrency):
    voters = SampleAgent(LlmAgent(), until=Fixed(3), accumulator=Vote(), concurrency=concurrency)
    result = voters.run_sync("Which?", store=local, session="ann", model=ScriptedModel(["A", "A", "B"]))
    assert result.output == "A"
    assert [message.text for message in local.session("ann").messages] == ["Which?", "A"]
