"""LlamaIndex Workflows: a step that returns a list of events."""

from workflows import Workflow, step
from workflows.events import Event, StartEvent, StopEvent

from benchmarks.workloads.common import pause

NAME, PACKAGE = "LlamaIndex Workflows", "llama-index-workflows"


class Item(Event):
    number: int


class Done(Event):
    number: int


async def fanout(steps, measured):
    class Flow(Workflow):
        @step
        async def scatter(self, event: StartEvent) -> list[Item]:
            return [Item(number=number) for number in range(steps)]

        @step(num_workers=steps)
        async def branch(self, event: Item) -> Done:
            await pause()
            return Done(number=event.number)

        @step
        async def gather(self, events: list[Done]) -> StopEvent:
            return StopEvent(result=[event.number for event in events])

    flow = Flow(timeout=None)
    with measured:
        results = await flow.run()
    return len(set(results))
