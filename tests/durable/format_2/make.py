"""Makes `runs.db`: paused runs with media, waits and mail, and a session. Never rerun it once format 2 is released."""

from pathlib import Path

from loopwright import Approval, FunctionAgent, LlmAgent, LoopAgent, MapAgent, SequentialAgent, WaitAgent, tool
from loopwright.accumulators import Collect
from loopwright.conditions import Fixed
from loopwright.store import SqliteStore
from loopwright.testing import ScriptedModel, call
from tests.support.media import image

FILE = Path(__file__).with_name("runs.db")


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


if __name__ == "__main__":
    FILE.unlink(missing_ok=True)
    with SqliteStore(FILE) as store:
        for run_id, taken in (("waiting", 1), ("asking", 3)):
            order([]).run_sync(store=store, run_id=run_id)
            for number in range(taken):
                store.signal(run_id, "part", number, key=str(number))
            order([]).resume_sync(run_id, store=store)
        store.signal("waiting", "part", 1)
        store.answer("asking", store.pending("asking")[0].id, True)
        LlmAgent().run_sync("I am Ann.", model=ScriptedModel(["Hello, Ann."]), store=store, session="ann")
    model = ScriptedModel([call("look"), call("send")])
    workflow([]).run_sync([image(1), image(2)], model=model, store=FILE, run_id="kept")
    Path(f"{FILE}-owners").unlink()
