"""pydantic-graph: a node that returns itself, which is faster than a step and a decision."""

from dataclasses import dataclass

from pydantic_graph import BaseNode, End, GraphBuilder, GraphRunContext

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
