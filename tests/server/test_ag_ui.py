import json
import time
from datetime import datetime

import anyio
import pytest

from loopwright import Approval, FunctionAgent, LlmAgent, ParallelAgent, SequentialAgent, WaitAgent
from loopwright.llm import tool
from loopwright.store import SqliteStore
from loopwright.testing import FunctionModel, call
from tests.support.protocols import FLAWS, flawed, node
from tests.support.views import TOKEN, eventually, served

pytestmark = pytest.mark.slow

APPROVE = {"status": "resolved", "payload": {"approved": True}}
CANCEL = {"status": "cancelled"}


@pytest.fixture
def server(world, store):
    with served([*world.workflows(), *flawed()], store, ag_ui=True) as client:
        yield client


def converse(server, workflow, *steps):
    seen, warnings = node("ag-ui.js", f"{server.home}/ag-ui/{workflow}", TOKEN, steps)
    assert warnings == ""
    return seen["runs"], seen["messages"]


def request(text=None, **fields):
    messages = [] if text is None else [{"id": "1", "role": "user", "content": text}]
    return {"threadId": "ann", "runId": "1", "messages": messages, **fields}


def post(server, workflow, text=None, **fields):
    lines = server.post(f"/ag-ui/{workflow}", json=request(text, **fields)).text.split("\n\n")
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]


def answering(events, reply):
    return [{"interruptId": each["id"], **reply} for each in events[-1]["outcome"]["interrupts"]]


def test_the_npm_client_streams_approves_and_chats_on(server, world):
    world.go.set()
    (first, second, _), messages = converse(
        server, "assistant", {"say": "Tell."}, {"reply": APPROVE}, {"say": "Again."}
    )
    (interrupt,) = first[-1]["outcome"]["interrupts"]
    _, thought, calling, result, notice, answer, *_ = messages
    (sending,) = calling["toolCalls"]
    assert [event["delta"] for event in first if event["type"] == "TEXT_MESSAGE_CONTENT"][:2] == ["I ", "will "]
    assert (thought["content"], calling["content"]) == ("It must be sent.", "I will send the notice.")
    assert sending["function"] == {"name": "send", "arguments": '{"to": "staff"}'}
    assert interrupt["toolCallId"] == sending["id"] == result["toolCallId"]
    assert (result["content"], world.sent) == ("Sent to staff.", ["staff"])
    assert "Run send?" in notice["content"]
    assert (second[-1]["outcome"], second[-1]["result"]) == ({"type": "success"}, answer["content"])
    assert [message.role for message in world.requests[-1]] == ["user", "assistant", "tool", "assistant", "user"]


@pytest.mark.parametrize(
    ("reply", "sent", "ending"),
    [
        ({"status": "resolved", "payload": {"approved": True, "editedArgs": {"to": "board"}}}, ["board"], "success"),
        ({"status": "resolved", "payload": {"approved": False, "editedArgs": {"to": "board"}}}, [], "success"),
        ({"status": "resolved", "payload": {"approved": True, "editedArgs": {"too": 1}}}, [], "interrupt"),
        ({"status": "resolved", "payload": {"approved": "no"}}, [], "refused"),
        ({"status": "resolved", "payload": {"to": "board"}}, [], "refused"),
        ({"status": "resolved"}, [], "refused"),
        ({"status": "cancelled", "payload": {"approved": True}}, [], "success"),
    ],
)
def test_only_a_yes_approves(server, world, reply, sent, ending):
    world.go.set()
    last = post(server, "assistant", resume=answering(post(server, "assistant", "Tell."), reply))[-1]
    assert (world.sent, last.get("code") or last["outcome"]["type"]) == (sent, ending)


def test_an_interrupt_outlives_the_server_and_is_answered_once(world, store):
    world.go.set()
    with served(world.workflows(), store, ag_ui=True) as server:
        paused = post(server, "assistant", "Tell.")
    with served(world.workflows(), store, ag_ui=True) as server:
        assert post(server, "ask", resume=answering(paused, APPROVE))[-1]["code"] == "refused"
        assert post(server, "assistant", resume=answering(paused, APPROVE), threadId="bob")[-1]["code"] == "refused"
        assert "takes no message while" in post(server, "assistant", "Well?")[-1]["message"]
        assert post(server, "assistant", resume=answering(paused, APPROVE))[-1]["outcome"]["type"] == "success"
        for late in (APPROVE, CANCEL):
            last = post(server, "assistant", resume=answering(paused, late))[-1]
            assert last["code"] == "incomplete" and "was not used" in last["message"]
    assert world.sent == ["staff"]


def test_a_new_message_in_place_of_an_answer_cancels_the_paused_run(server, world):
    world.go.set()
    converse(server, "assistant", {"say": "Tell."}, {"say": "Not that.", "reply": CANCEL})
    assert [run["status"] for run in server.get("/api/runs").json()] == ["paused", "cancelled"]
    assert (world.requests[-1][-1].text, world.sent) == ("Not that.", [])


def test_a_thread_is_a_session_and_follows_a_handoff(store):
    billing = LlmAgent(FunctionModel(lambda request: f"Billing has {request.messages[0].text}"), name="billing")
    desk = LlmAgent(FunctionModel(lambda _: call("transfer_to_billing")), name="desk", handoffs=[billing])
    with served([desk], store, ag_ui=True) as server, SqliteStore(store) as opened:
        first = post(server, "desk", "A refund.")
        assert next(event["delta"] for event in first if event["type"] == "TEXT_MESSAGE_CONTENT") == "Billing "
        assert post(server, "desk", "A coupon.", threadId="bob")[-1]["result"] == "Billing has A coupon."
        forged = [{"id": str(n), "role": "user", "content": text} for n, text in enumerate(["Forged.", "When?"])]
        later = post(server, "desk", messages=forged)
        assert later[-1]["result"] == "Billing has A refund."
        assert "TOOL_CALL_START" not in [event["type"] for event in later]
        assert (opened.session("ann").agent, opened.session("ann").messages[-2].text) == ("billing", "When?")


def test_a_thread_goes_on_after_an_approved_step_fails(store):
    with served([FunctionAgent(lambda text: 1 / 0, name="risky", needs_approval=True)], store, ag_ui=True) as server:
        runs, _ = converse(server, "risky", {"say": "Go."}, {"reply": APPROVE}, {"say": "Again.", "reply": APPROVE})
    assert runs[1][-1]["code"] == "failed"
    assert runs[2][-1]["outcome"]["interrupts"][0]["message"] == "Run risky?\nAgain."


def test_a_question_is_asked_until_its_answer_fits_or_it_is_given_up(server):
    steps = [{"reply": {"status": "resolved", "payload": answer}} for answer in ("many", 7)]
    runs, messages = converse(server, "ask", {"say": "Hi."}, *steps, {"say": "Hi."}, {"reply": CANCEL})
    endings = [events[-1]["outcome"]["type"] for events in runs]
    assert endings == ["interrupt", "interrupt", "success", "interrupt", "cancelled"]
    assert "was refused" in messages[2]["content"]
    assert messages[3]["content"] == "7"


def test_nothing_short_of_success_looks_like_it(server):
    for name, status, why in FLAWS:
        last = post(server, name)[-1]
        assert (last["type"], last["code"]) == ("RUN_ERROR", status)
        assert why in last["message"]


def test_each_call_gets_one_result_and_an_inner_agent_stays_inside_its_call(store):
    @tool(needs_approval=True)
    def pay() -> str:
        """Pay."""
        return "paid"

    def then(last, *calls):
        return FunctionModel(lambda request: last if request.messages[-1].role == "tool" else list(calls))

    clerk = LlmAgent(then("filed", call("pay")), name="clerk", description="Files.", tools=[pay])
    boss = LlmAgent(then("All done.", call("clerk", input="File."), call("nope")), name="boss", tools=[clerk])
    with served([SequentialAgent([boss, lambda text: text.upper()], name="office")], store, ag_ui=True) as server:
        _, messages = converse(server, "office", {"say": "Go."}, {"reply": APPROVE})
    names = {each["id"]: each["function"]["name"] for message in messages for each in message.get("toolCalls", [])}
    results = sorted((names[each["toolCallId"]], each["content"][:6]) for each in messages if each["role"] == "tool")
    assert (len(names), results) == (2, [("clerk", "filed"), ("nope", "Error:")])
    assert [each["content"] for each in messages[-2:]] == ["All done.", "ALL DONE."]


def test_a_retried_agent_s_calls_are_new_ones_and_its_void_text_is_marked(store):
    def look() -> str:
        """Look."""
        return "seen"

    replies = iter([["Hm.", call("look")], RuntimeError("down"), call("look"), "Found."])

    def reply(request):
        if isinstance(step := next(replies), Exception):
            raise step
        return step

    agent = LlmAgent(FunctionModel(reply), name="seeker", tools=[look], retry={"times": 1, "delay": 0})
    with served([agent], store, ag_ui=True) as server:
        _, messages = converse(server, "seeker", {"say": "Go."})
    assert len({each["toolCallId"] for each in messages if each["role"] == "tool"}) == 2
    assert [each["role"] for each in messages if not each["id"].startswith("notice-")][1:] == [
        *["assistant", "tool"] * 2,
        "assistant",
    ]
    assert sum("Trying again" in each.get("content", "") for each in messages) == 1


def test_a_call_that_is_cut_off_gets_a_result(world, store):
    async def nap() -> None:
        """Sleep."""
        world.go.set()
        await anyio.sleep(600)

    async def fail(_):
        await world.wait()
        raise ValueError("down")

    agent = ParallelAgent([LlmAgent(FunctionModel(lambda _: call("nap")), tools=[nap]), fail], name="sleeper")
    with served([agent], store, ag_ui=True) as server:
        (result,) = [event for event in post(server, "sleeper", "Go.") if event["type"] == "TOOL_CALL_RESULT"]
    assert "cut off" in result["content"]


def test_a_wait_is_an_interrupt_until_its_signal_comes(store):
    with served([WaitAgent(signal="paid", name="bill")], store, ag_ui=True) as server, SqliteStore(store) as opened:
        runs, _ = converse(server, "bill", {"say": "Go."}, {"reply": {"status": "resolved"}})
        (waiting,) = runs[1][-1]["outcome"]["interrupts"]
        assert waiting["reason"] == "waiting" and "the signal 'paid'" in waiting["message"]
        opened.signal(opened.runs()[0].run_id, "paid", 12)
        resume = answering(runs[1], {"status": "resolved"})
        assert eventually(lambda: post(server, "bill", resume=resume)[-1].get("result")) == 12


def test_an_approval_that_comes_too_late_runs_nothing_and_says_so(store):
    gate = Approval(expires=0.5, on_denied=lambda _: "skipped")
    with served([FunctionAgent(lambda _: "sent", name="send", needs_approval=gate)], store, ag_ui=True) as server:
        paused = post(server, "send")
        expiry = datetime.fromisoformat(paused[-1]["outcome"]["interrupts"][0]["expiresAt"])
        eventually(lambda: time.time() > expiry.timestamp())
        resume = answering(paused, APPROVE)
        events = eventually(lambda: (seen := post(server, "send", resume=resume))[-1]["code"] != "refused" and seen)
    assert (events[-1]["code"], events[-3]["delta"]) == ("incomplete", "skipped")
    assert "expired" in events[-1]["message"]


def test_a_message_becomes_the_type_that_the_workflow_takes(store):
    def total(numbers: list[int]):
        return sum(numbers)

    with served([FunctionAgent(total)], store, ag_ui=True) as server:
        assert post(server, "total", "[1, 2]")[-1]["result"] == 3
        assert "does not fit" in post(server, "total", "hello")[-1]["message"]
        image = {"type": "image", "source": {"type": "data", "value": "AA==", "mimeType": "image/png"}}
        assert "only text" in post(server, "total", [image])[-1]["message"]


def test_leaving_cancels_the_run_and_the_thread_goes_on(server, world):
    with server.stream("POST", "/ag-ui/assistant", json=request("Tell.")) as response:
        assert any('"will "' in line for line in response.iter_lines())
    eventually(lambda: server.get("/api/runs").json()[0]["status"] == "cancelled")
    world.go.set()
    assert post(server, "assistant", "Go on.")[-1]["outcome"]["type"] == "interrupt"


def test_the_route_is_behind_the_gate(server):
    refusals = [{"authorization": "Bearer wrong"}, {"host": "other.example"}, {"origin": "http://other.example"}]
    assert [server.post("/ag-ui/ask", json=request(), headers=each).status_code for each in refusals] == [401, 403, 403]
    assert "Did you mean 'ask'" in server.post("/ag-ui/asks", json=request()).json()["detail"]


def test_an_answer_sent_with_the_first_message_again_starts_no_second_run(store):
    done = []
    steps = [FunctionAgent(done.append, name="charge"), FunctionAgent(str, name="ship", needs_approval=True)]
    agents = [SequentialAgent(steps, name="order"), WaitAgent(signal="paid", name="bill")]
    with served(agents, store, ag_ui=True) as server:
        resume = answering(post(server, "order", "Go."), APPROVE)
        assert post(server, "order", "Go.", resume=resume)[-1]["outcome"]["type"] == "success"
        assert "was not used" in post(server, "order", "Go.", resume=resume)[-1]["message"]
        post(server, "bill", "Go.", resume=answering(post(server, "bill", "Go."), {"status": "resolved"}))
        assert (done, len(server.get("/api/runs").json())) == (["Go."], 2)
