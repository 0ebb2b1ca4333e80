"""What the run does for the leaf that calls a model."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from loopwright.core.base.errors import UsageError
from loopwright.core.base.interrupts import Fatal, Reason
from loopwright.core.base.model import Model, ModelLike
from loopwright.core.base.usage import Usage
from loopwright.core.execution.call import Call
from loopwright.core.journal.contents import Contents, Tree, digest_of


def model_for(ctx: Call, given: ModelLike | None, resolve: Callable[[Any], Model]) -> Model:
    """The model that answers in `ctx`: the run's override, or `given`, or the run's. Each is made once in a run."""
    run = ctx._scope.run
    choice = run.override_model or given or run.model
    if isinstance(choice, Model):
        return choice
    listed = choice if isinstance(choice, list | tuple) else [choice]
    key = tuple([each if isinstance(each, str) else id(each) for each in listed])  # what is made keeps them alive
    if key not in run.models:
        try:
            run.models[key] = resolve(choice)
        except UsageError as error:
            raise Fatal(ctx.path, error) from None
    return run.models[key]


class PromptLog:
    """One call's way to the run's contents."""

    def __init__(self, ctx: Call, contents: Contents) -> None:
        self._ctx, self._contents, self._asker = ctx, contents, ctx
        while self._asker._plan.internal and self._asker._parent is not None:
            self._asker = self._asker._parent

    def memory(self, make: Callable[[], Any]) -> Any:
        """What `make` gave for the execution of the agent that asks. It ends with that execution."""
        self._asker._sent = self._asker._sent or make()
        return self._asker._sent

    def keep(self, pieces: Iterable[Any], spell: Callable[[Any], str]) -> list[str]:
        """Keep each of `pieces`, known by how `spell` writes it, and return a few digests that stand for them all."""
        tree = self.new_tree()
        self.extend(tree, [self._contents.keep(self._ctx, digest_of(spell(piece)), piece) for piece in pieces])
        return tree.digests

    def new_tree(self) -> Tree:
        return Tree(self._contents)

    def extend(self, tree: Tree, digests: list[str]) -> None:
        tree.extend(self._ctx, digests)

    def group(self, digests: list[str]) -> str:
        return self._contents.group(self._ctx, digests)

    def set_prompt(self, digests: list[str]) -> None:
        """Have the call's record refer to these contents, or with none say that its prompt could not be stored."""
        if not digests:
            self._asker._sent = None  # it may hold half a request
        self._ctx._notes = {**self._ctx._notes, "prompt": digests}


class ModelCall:
    """One call's way to the run's budgets, listener and spans."""

    def __init__(self, ctx: Call) -> None:
        run = ctx._scope.run
        self._ctx = ctx
        self.emit, self.telemetry, self.is_heard = run.emit, run.telemetry, bool(run.wanted)
        self.prompts = None if run.inputs is None or run.journal is None else PromptLog(ctx, run.journal.contents)

    def charge(self, usage: Usage, model: Model) -> None:
        """Count `usage` against `model`, and against the agent that asked."""
        self._ctx._spent += usage._by(self._ctx._agent_path.rpartition("/")[0], f"{model.provider}:{model.name}")

    async def pass_guards_again(self) -> None:
        """Before a request is sent again, hold what the last attempt spent to the budgets."""
        if self._ctx._admission is not None:
            await self._ctx._admission.renew()

    async def warn(self, reason: Reason) -> None:
        await self._ctx._scope.run.warn(self._ctx.path, self._ctx._agent_path, reason)
