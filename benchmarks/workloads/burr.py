"""Apache Burr: an action with a transition to itself."""

from burr.core import ApplicationBuilder, Condition, State, action, default

NAME, PACKAGE = "Burr", "apache-burr"


async def loop(steps, measured):
    @action(reads=["count"], writes=["count"])
    async def step(state: State) -> State:
        return state.update(count=state["count"] + 1)

    @action(reads=[], writes=[])
    async def done(state: State) -> State:
        return state

    more = Condition.lmda(lambda state: state["count"] < steps, ["count"])
    app = await (
        ApplicationBuilder()
        .with_actions(step=step, done=done)
        .with_transitions(("step", "step", more), ("step", "done", default))
        .with_state(count=0)
        .with_entrypoint("step")
        .abuild()
    )
    with measured:
        _, _, state = await app.arun(halt_after=["done"])
    return state["count"]
