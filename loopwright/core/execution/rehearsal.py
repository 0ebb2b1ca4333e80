"""A replay that runs no step and keeps nothing, to see whether a changed workflow still leads to a run's records."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from loopwright.core.base.interrupts import Fatal, Paused
from loopwright.core.expressions.templates import render
from loopwright.core.journal import wiring
from loopwright.core.journal.addresses import APPROVAL
from loopwright.core.journal.shape_check import Shapes, changed
from loopwright.core.journal.store import Record
from loopwright.core.journal.unread import Unread
from loopwright.core.values.copying import MISSING, same

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call


class Rehearsal:
    """Each line of work goes as far as its records, and there pauses on no question.

    Only what has changed is compared, so a value that differs each time it is made refuses no unchanged code.
    """

    def __init__(
        self,
        root: Any,
        unread: Unread,
        shapes: Shapes,
        old: dict[str, wiring.Wires] | None,
        records: list[Record],
        *,
        forking: bool,
    ) -> None:
        self.unread = unread
        self.rewired = wiring.lost_gates(root, records) if old is None else wiring.rewired(old, wiring.wiring(root))
        self.outdated: list[str] = []
        """The addresses of evidence that no longer holds, and that nothing rests on."""
        self.failures: dict[str, str | None] = {}
        """By the path of each new failure, a recorded step that it would keep the run from."""
        self._shapes, self._old, self._forking = shapes, old or {}, forking
        self._keys: dict[int, list[str]] = {}
        for key, agent in wiring.wired_agents(root):
            self._keys.setdefault(id(agent._plan), []).append(key)

    def begin(self, ctx: Call, value: Any) -> None:
        """Before any call."""
        self.unread.enter(address := ctx._address)
        if wiring.GATE in self._changes(ctx):
            self._require_approved(ctx)
        if not self.unread.holds(address):
            later = self.stop_unless_followed(ctx)
            if ctx._agent_path in self._shapes.new and ctx._agent_path not in self._shapes.old:
                raise self._refusal(ctx, f"it is new, and would run before {later}, which is recorded")
        if "input_mapping" in self._changes(ctx) and not self._maps_alike(ctx, "input_mapping", value):
            self._require_unused(ctx, "its input_mapping gives another input", self.unread.from_start_of(address))

    def finish(self, ctx: Call, input: Any, output: Any) -> None:
        """After any call, before its `output_mapping`."""
        changes = self._changes(ctx)
        if "output_key" in changes:
            was, now = self._old.get(self._key(ctx), {}).get("output_key"), ctx._plan.agent.output_key
            how = f"its output_key was {was!r} and is {now!r}"
        elif "output_mapping" in changes and not self._maps_alike(ctx, "output_mapping", input, output):
            how = "its output_mapping gives another output"
        elif self._shapes.may_end_otherwise(ctx._agent_path):
            how = "it had finished, and its children were moved or removed"
        else:
            return
        self._require_unused(ctx, how, self.unread.after(ctx._address))

    def stop_unless_followed(self, ctx: Call) -> str:
        """End this line of work, unless it has records left. Then return the path of the next."""
        if (later := self.unread.instead_of(ctx._address)) is None:
            raise Paused([])
        return later

    def stop_at_leaf(self, ctx: Call) -> None:
        """In place of running a leaf."""
        raise self._refusal(ctx, f"it would run before {self.stop_unless_followed(ctx)}, which is recorded")

    def note_failure(self, ctx: Call) -> None:
        self.failures[ctx.path] = self.unread.instead_of(ctx._address)

    def is_recoded(self, ctx: Call) -> bool:
        """Whether the accumulator, the reducers or the class of this call's agent has changed."""
        while ctx._plan.internal and ctx._parent is not None:  # a turn is part of its agent
            ctx = ctx._parent
        return any(option in wiring.CODE for option in self._changes(ctx))

    def require_unused(self, maker: Call, what: str, user: str | None) -> None:
        """`maker`'s code now gives another value for `what`. Refuse that if a recorded step is its `user`."""
        code = "code" if maker._plan.is_user_composite else "reducer" if what == "state" else "accumulator"
        self._require_unused(maker, f"its {code} gives another {what}", user)

    def _require_approved(self, ctx: Call) -> None:
        """With its gate gone, a step would run although it was denied, or a denial is on its way."""
        journal = ctx._scope.run.journal
        if (asked := journal and journal.read(ctx, APPROVAL)) and asked.value.get("answer") is not True:
            how = "it was not approved as it is, and has lost its `needs_approval` (to stop asking, use `when=False`)"
            raise self._refusal(ctx, how)

    def _require_unused(self, ctx: Call, how: str, user: str | None) -> None:
        if user is not None:
            raise self._refusal(ctx, f"{how}, and the record of {user} rests on the old one")

    def _refusal(self, ctx: Call, how: str) -> Fatal:
        return Fatal(ctx.path, changed(ctx.path, how, forking=self._forking))

    def _key(self, ctx: Call) -> str:
        keys = self._keys.get(id(ctx._plan), [""])
        return next((key for key in keys if key.rstrip("/") == ctx._agent_path), keys[0])

    def _changes(self, ctx: Call) -> list[str]:
        return self.rewired.get(self._key(ctx), []) if self.rewired else []

    def _maps_alike(self, ctx: Call, option: str, input: Any, output: Any = MISSING) -> bool:
        """Whether the old mapping and the new one give the same here, or both fail."""
        was, now = self._old.get(self._key(ctx), {}).get(option), getattr(ctx._plan.agent, option)
        names, given = (ctx._names(input), input) if output is MISSING else (ctx._names(input, output), output)
        try:
            value = given if now is None else render(now, names)
        except Exception:
            value = MISSING
        try:
            return same(given, value) if was is None else wiring.gives(was, names, value)
        except Exception:
            return value is MISSING
