"""Noting what each call of a stored run was given, for reports alone.

A note is a source, which docs/journal.md describes. Most inputs are the output of the leaf before, so their source is
just its address. A composite has no record of its own: its source goes into that of the first leaf beneath it.
"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from loopwright.core.execution.run import logger
from loopwright.core.journal.addresses import FALLBACK, FORK, START
from loopwright.core.journal.journal import Journal
from loopwright.core.journal.store import encode_entry
from loopwright.core.values.copying import ATOMS, MISSING, copy_if_possible

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call

HIDDEN = "[hidden]"
_FIRST_ALLOWANCE = 2**18
_ALLOWANCE_PER_CALL = 2**11
_MOST_IN_PLACE = 8
_LONGEST_IN_PLACE = 200
_SCALARS = frozenset({type(None), bool, int, float})
_SAME_AS_CALLER: Any = object()


class Inputs:
    """One run's notes of inputs.

    What no record holds is kept within an allowance for each agent, which grows with the run. So an input that grows
    with each iteration, such as a mapping of the whole state, cannot make the store grow with the square.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._balance: Counter[str] = Counter()

    def give(self, ctx: Call, value: Any) -> None:
        """Remember what a call is given."""
        above, last = ctx._parent, ctx._scope.lane.last
        if above is None:
            ctx._origin = START
        elif ctx._plan.internal:
            return
        elif last is not None and last[0] is value and not above._plan.is_user_composite:
            ctx._origin = last[1]
        elif (
            callable(value)
            or (value is not None and value is ctx._scope.run.deps)
            or getattr(type(value), "_is_plumbing", False)
        ):
            return
        elif not above._plan.is_user_composite and _has_callers_input(ctx, above, value):
            ctx._origin = _SAME_AS_CALLER
        ctx._input = copy_if_possible(value) if ctx._plan.is_user_composite else value

    def replace(self, ctx: Call, value: Any) -> None:
        """Remember what a mapping or an approval made of a call's input."""
        ctx._input, ctx._origin = copy_if_possible(value) if ctx._plan.is_user_composite else value, None
        ctx._is_mapped = True

    def repeat(self, attempt: Call, value: Any) -> None:
        """Remember that an attempt is given its call's input."""
        attempt._input, attempt._origin = value, _SAME_AS_CALLER

    def note(self, leaf: Call) -> None:
        """Before a leaf can change them, note its input and those of the calls that begin with it."""
        if type(leaf._origin) is str and leaf._parent is not None and leaf._parent._is_noted:  # the usual case
            leaf._is_noted, leaf._notes = True, {"input": leaf._origin}
        elif sources := self._sources(leaf):
            own = {"input": sources.pop(leaf._address)} if leaf._address in sources else {}
            leaf._notes = {**own, "inputs": sources} if sources else own
        if not leaf._plan.internal:
            leaf._scope.lane.last = None

    def of_failed(self, ctx: Call) -> Any:
        """The source of a failed call's input, whatever the allowance, or None if it was given nothing."""
        while ctx._input is MISSING and ctx._parent is not None and ctx._parent._address == ctx._address:
            ctx = ctx._parent
        if ctx._input is MISSING:
            return None
        holder, had_run = ctx, ctx._is_noted
        while holder._origin is _SAME_AS_CALLER:  # whose own input a retry or a branch has not touched
            holder = _caller_of(holder)
        if holder._origin is None or holder._origin == {"missing": "large"}:
            is_late = holder._is_noted and had_run and type(holder._input) not in ATOMS
            source = self._keep(holder, is_free=True)
            holder._origin = source | {"late": True} if is_late and isinstance(source, dict) else source
        return holder._origin

    def _sources(self, ctx: Call | None) -> dict[str, Any]:
        unnoted, sources = [], {}
        while ctx is not None and not ctx._is_noted:
            ctx._is_noted = True
            if ctx._input is not MISSING:
                unnoted.append(ctx)
            ctx = ctx._parent
        for call in reversed(unnoted):
            holder = call
            while holder._origin is _SAME_AS_CALLER:
                holder = _caller_of(holder)
            if holder._origin is None:
                holder._origin = self._keep(holder)
            sources[call._address] = holder._origin
        return sources

    def _keep(self, ctx: Call, *, is_free: bool = False) -> Any:
        mapping = ctx._plan.agent.input_mapping if ctx._is_mapped else None
        value = ctx._input if mapping is None else _without_constants(mapping, ctx._input)
        if _is_small(value):
            return [value if type(value) in ATOMS else type(value)(value)]
        journal, agent = self._journal, ctx._agent_path
        self._balance[agent] += _ALLOWANCE_PER_CALL
        if not is_free and self._balance[agent] + _FIRST_ALLOWANCE + journal.bytes_written < 0:
            return {"missing": "large"}
        try:
            data = encode_entry(journal.store, value)
        except Exception:  # no step needs its input to be storable, and a note is not worth a run
            logger.debug("the input of %s cannot be stored", ctx.path, exc_info=True)
            return {"missing": "unstorable"}
        self._balance[agent] -= len(data) + sum(len(each.data) for each in getattr(data, "contents", {}).values())
        return {"content": journal.contents.keep_encoded(ctx, data)}


def _has_callers_input(ctx: Call, above: Call, value: Any) -> bool:
    """Whether a built-in composite hands on its own input, or a copy, as it was given."""
    if (caller := _caller_of(ctx))._input is MISSING or caller._plan is not above._plan:
        return False
    is_branch = above._branches is not None and above._plan.agent.type == "parallel"
    is_sample = isinstance(ctx._key, str) and ctx._key.startswith(f"{FORK}/")
    return is_branch or is_sample or ctx._key == FALLBACK or (value is caller._input and not caller._is_noted)


def _caller_of(ctx: Call) -> Call:
    """The nearest call above that was given an input, or else the root."""
    while ctx._parent is not None and (ctx := ctx._parent)._input is MISSING:
        pass
    return ctx


def _is_small(value: Any) -> bool:
    if type(value) not in (dict, list, tuple):
        value = (value,)
    elif len(value) > _MOST_IN_PLACE:
        return False
    for part in (*value, *value.values()) if type(value) is dict else value:
        if type(part) not in _SCALARS and (type(part) is not str or len(part) > _LONGEST_IN_PLACE):
            return False
    return True


def _without_constants(template: Any, value: Any) -> Any:
    """A mapping's result, less the texts and objects that stand in the mapping itself. They may be secret."""
    if isinstance(template, dict) and isinstance(value, dict):
        return {key: _without_constants(template.get(key), item) for key, item in value.items()}
    if type(template) in (list, tuple) and type(value) is type(template) and len(value) == len(template):
        return type(value)(map(_without_constants, template, value))
    is_open = template is None or isinstance(template, int | float) or (isinstance(template, str) and "${" in template)
    return value if is_open else HIDDEN
