"""Apache Burr: an action with a transition to itself."""

from burr.core import ApplicationBuilder, Condition, State, action, default
from burr.core.parallelism import MapStates
from burr.core.persistence import SQLitePersister
from burr.integrations.opentelemetry import OpenTelemetryBridge

from benchmarks.workloads.common import DATABASE, pause

NAME, PACKAGE = "Burr", "apache-burr"


@action(reads=["count"], writes=["count"])
async def step(state: State) -> State:
    return state.update(count=state["count"] + 1)


@action(reads=[], writes=[])
async def done(state: State) -> State:
    return state


@action(reads=["count"], writes=["count"])
def sync_step(state: State) -> State:
    return state.update(count=state["count"] + 1)


@action(reads=[], writes=[])
def sync_done(state: State) -> State:
    return state


def counter(steps, step=step, done=done):
    more = Condition.lmda(lambda state: state["count"] < steps, ["count"])
    return (
        ApplicationBuilder()
        .with_actions(step=step, done=done)
        .with_transitions(("step", "step", more), ("step", "done", default))
        .with_state(count=0)
        .with_entrypoint("step")
        .with_identifiers(app_id="a", partition_key="p")
    )


async def run_counter(app, measured):
    with measured:
        _, _, state = await app.arun(halt_after=["done"])
    return state["count"]


async def loop(steps, measured):
    return await run_counter(await counter(steps).abuild(), measured)


async def sync_loop(steps, measured):
    app = counter(steps, sync_step, sync_done).build()
    with measured:
        _, _, state = app.run(halt_after=["done"])
    return state["count"]


async def loop_traced(steps, measured):
    return await run_counter(await counter(steps).with_hooks(OpenTelemetryBridge("bench")).abuild(), measured)


async def loop_durable(steps, measured):
    persister = SQLitePersister(DATABASE)
    persister.connection.execute("PRAGMA journal_mode=WAL")  # faster than its default
    persister.initialize()
    count = await run_counter(counter(steps).with_state_persister(persister).build(), measured)
    persister.cleanup()
    return count


async def fanout(steps, measured):
    @action(reads=["number"], writes=["result"])
    async def branch(state: State) -> State:
        await pause()
        return state.update(result=state["number"])

    class Fan(MapStates):
        reads, writes = (), ("results",)

        def is_async(self):
            return True

        def action(self, state, inputs):
            return branch

        async def states(self, state, context, inputs):
            for number in range(steps):
                yield state.update(number=number)

        async def reduce(self, state, states):
            return state.update(results=[each["result"] async for each in states])

    app = await ApplicationBuilder().with_actions(fan=Fan()).with_transitions().with_entrypoint("fan").abuild()
    with measured:
        _, _, state = await app.arun(halt_after=["fan"])
    return len(set(state["results"]))
