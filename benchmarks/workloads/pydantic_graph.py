"""pydantic-graph: a node that returns itself, which is faster than a step and a decision."""

from dataclasses import dataclass

from pydantic_graph import BaseNode, End, GraphBuilder, GraphRunContext, reduce_list_append

from benchmarks.workloads.common import pause

NAME, PACKAGE = "pydantic-graph", "pydantic-graph"


@dataclass
class State:
    limit: int
    count: int = 0


@dataclass
class Tick(BaseNode[State, None, int]):
    async def run(self, ctx: GraphRunContext[State]) -> "Tick | End[int]":
        ctx.state.count += 1
        return self if ctx.state.count < ctx.state.limit else End(ctx.state.count)


async def loop(steps, measured):
    builder = GraphBuilder(state_type=State, output_type=int, auto_instrument=False)

    @builder.step
    async def start(ctx) -> Tick:
        return Tick()

    builder.add(builder.node(Tick), builder.edge_from(builder.start_node).to(start))
    graph = builder.build()
    with measured:
        return await graph.run(state=State(steps))


async def fanout(steps, measured):
    builder = GraphBuilder(input_type=list, output_type=list, auto_instrument=False)

    @builder.step
    async def branch(ctx) -> int:
        await pause()
        return ctx.inputs

    join = builder.join(reduce_list_append, initial_factory=list)
    builder.add(
        builder.edge_from(builder.start_node).map().to(branch),
        builder.edge_from(branch).to(join),
        builder.edge_from(join).to(builder.end_node),
    )
    graph = builder.build()
    with measured:
        return len(set(await graph.run(inputs=list(range(steps)))))
