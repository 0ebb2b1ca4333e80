"""One agent on many items, at once."""

from __future__ import annotations

from typing import Any, ClassVar

from pydantic import Field

from loopwright.core.api.agent import AgentLike, BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.base.events import Progress
from loopwright.core.definitions.fields import PlainFunction, Positive
from loopwright.core.execution.fan_out import Fork
from loopwright.core.runtime import engine
from loopwright.core.values import format_1_digests
from loopwright.core.values.fingerprint import fingerprint
from loopwright.guards import Failures
from loopwright.workflows.items import Items, Over, changed_item
from loopwright.workflows.map_failures import MapFailures


class MapAgent(BaseAgent):
    """Runs `body` on each item of `over`, which defaults to the input. Gives a list in input order."""

    _repeats: ClassVar[bool] = True

    body: AgentLike = Field(kw_only=False)
    over: Over = None
    concurrency: Positive | None = 8
    reducers: dict[str, PlainFunction] = Field(default_factory=dict)
    continue_on_error: bool = False

    async def execute(self, input: Any, ctx: Context) -> Any:
        items = await Items.of(self.over, input, ctx).read_all()
        calls = [(self.body, item, index) for index, item in enumerate(items)]
        fork = Fork(ctx, calls, self.concurrency, None, self.reducers, self.continue_on_error)
        _require_same_items(fork.ctx, ctx, items)
        guards = [guard for guard in ctx._scope.map_guards if isinstance(guard, Failures)]
        failures = MapFailures(fork, guards) if guards and self.continue_on_error else None
        run, started = ctx._scope.run, engine.now()

        async def report(done: int, replayed: bool) -> None:
            elapsed = engine.now() - started
            eta = elapsed / max(done, 1) * (len(items) - done)
            await run.emit(Progress(ctx.path, done, len(items), None, None, elapsed, eta, replayed=replayed))

        fork.on_finish = report if Progress in run.wanted else None
        output = await fork.run(lambda outputs: [outputs.get(index) for index in range(len(items))])
        if failures is not None:
            await failures.check()
        return output

    def _passes_over_items(self) -> bool:
        return self.continue_on_error or super()._passes_over_items()


def _require_same_items(fork: Context, ctx: Context, items: list[Any]) -> None:
    if (journal := ctx._scope.run.journal) is None:
        return
    digests = [fingerprint(item) for item in items]
    entry = journal.read(ctx, "/@items")
    old_names = format_1_digests.names_in(journal.log)
    for index, (stored, item) in enumerate(zip(entry.value if entry else (), items, strict=False)):
        if stored != digests[index] and format_1_digests.matches(stored, item, old_names):
            digests[index] = stored
    if entry is None or entry.value != digests:
        for index, digest in enumerate(entry.value if entry else ()):
            if digests[index : index + 1] != [digest] and journal.has(fork, f"/{index}"):
                raise changed_item(ctx, index)
        journal.write(ctx, "/@items", "items", digests)
