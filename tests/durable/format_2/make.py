"""Makes `runs.db`: a paused run that holds media. Never run it again once its format is released."""

from pathlib import Path

from loopwright import FunctionAgent, LlmAgent, LoopAgent, MapAgent, SequentialAgent, tool
from loopwright.conditions import Fixed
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


if __name__ == "__main__":
    model = ScriptedModel([call("look"), call("send")])
    workflow([]).run_sync([image(1), image(2)], model=model, store=FILE, run_id="kept")
    Path(f"{FILE}-owners").unlink()
