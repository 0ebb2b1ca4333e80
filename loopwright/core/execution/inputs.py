"""Noting what each call of a stored run was given, for reports alone.

A note is a source, which docs/journal.md describes. Most inputs are the output of the leaf before, so their source is
just its address. A composite has no record of its own: its source goes into that of the first leaf beneath it.
"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

from loopwright.core.execution.run import logger
from loopwright.core.journal.addresses import FALLBACK, FORK, START
from loopwright.core.journal.journal import Journal
from loopwright.core.journal.store import encode_entry
from loopwright.core.values.copying import ATOMS, MISSING
from loopwright.core.values.parts import HIDDEN, PART_BYTES, Secrets, members_of, survey

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call

_LARGEST = 2**22
_LARGE = {"missing": "large"}
_FIRST_ALLOWANCE = 2**18
_ALLOWANCE_PER_CALL = 2**11
_MOST_IN_PLACE = 8
_LONGEST_IN_PLACE = 200
_SCALARS = frozenset({type(None), bool, int, float})
_SAME_AS_CALLER: Any = object()


class _Unsaved(NamedTuple):
    """An encoded input. It is written only when a record refers to it, so a replay writes none."""

    data: str


class Inputs:
    """One run's notes of inputs.

    What no record holds is kept within an allowance for each agent, which grows with the run. So an input that grows
    with each iteration, such as a mapping of the whole state, cannot make the store grow with the square.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._balance: Counter[str] = Counter()
        self._secrets: dict[str, Secrets] = {}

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
        ctx._input = value
        if ctx._plan.is_user_composite and ctx._plan.agent.input_mapping is None:
            self._capture(ctx)

    def replace(self, ctx: Call, value: Any) -> None:
        """Remember what a mapping or an approval made of a call's input."""
        ctx._input, ctx._origin, ctx._is_mapped = value, None, True
        if ctx._plan.is_user_composite:
            self._capture(ctx)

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
        holder = _holder_of(ctx)  # whose own input a retry or a branch has not touched
        if holder._origin is None or holder._origin == _LARGE:
            had_run = (holder._is_noted and ctx._is_noted) or ctx._plan.is_user_composite
            is_late = had_run and holder._origin is not None and type(holder._input) not in ATOMS
            holder._origin = self._describe(holder, is_free=True)
            if isinstance(source := self._saved(holder), dict) and is_late:
                holder._origin = source | {"late": True}
        return self._saved(holder)

    def _sources(self, leaf: Call) -> dict[str, Any]:
        sources = {call._address: self._saved(_holder_of(call)) for call in self._capture(leaf)}
        ctx: Call | None = leaf
        while ctx is not None and not ctx._is_noted:
            ctx._is_noted, ctx = True, ctx._parent
        return sources

    def _capture(self, ctx: Call | None) -> list[Call]:
        """Before a user's code can change them, describe the inputs of this call and those that begin with it."""
        unnoted: list[Call] = []
        while ctx is not None and not ctx._is_noted:
            if ctx._input is not MISSING:
                unnoted.insert(0, ctx)
            ctx = ctx._parent
        for holder in map(_holder_of, unnoted):
            if holder._origin is None:
                holder._origin = self._describe(holder)
        return unnoted

    def _saved(self, holder: Call) -> Any:
        if isinstance(holder._origin, _Unsaved):
            holder._origin = {"content": self._journal.contents.keep_encoded(holder, holder._origin.data)}
        return holder._origin

    def _describe(self, ctx: Call, *, is_free: bool = False) -> Any:
        try:
            mapping = ctx._plan.agent.input_mapping if ctx._is_mapped else None
            value = ctx._input if mapping is None else _without_constants(mapping, ctx._input)
            secrets = self._secrets_above(ctx)
            if _is_small(value):
                if secrets.values:
                    return [secrets.hide(value, _LARGEST)]
                return [value if type(value) in ATOMS else type(value)(value)]
            return self._encoded(value, secrets, ctx._agent_path, is_free)
        except Exception:  # no step needs its input to be storable, and a note is not worth a run
            logger.debug("the input of %s cannot be stored", ctx.path, exc_info=True)
            return {"missing": "unstorable"}

    def _encoded(self, value: Any, secrets: Secrets, agent: str, is_free: bool) -> Any:
        journal, balance = self._journal, self._balance
        balance[agent] += _ALLOWANCE_PER_CALL
        if not is_free and balance[agent] + _FIRST_ALLOWANCE + journal.bytes_written < 0:
            return {**_LARGE}
        parts, size = survey(value, _LARGEST)
        cost = PART_BYTES * len(parts)  # a value that is not kept takes time all the same
        try:
            if size > _LARGEST:
                return {**_LARGE}
            if secrets.values and secrets.are_among(parts):
                value = secrets.hide(value, _LARGEST)
            data = encode_entry(journal.store, value)
            cost = len(data) + sum(len(each.data) for each in getattr(data, "contents", {}).values())
            return {**_LARGE} if cost > 4 * _LARGEST else _Unsaved(data)  # a survey cannot see into every object
        finally:
            balance[agent] -= cost

    def _secrets_above(self, ctx: Call) -> Secrets:
        """The run's `deps`, and the constants of the mappings above a call, which its input may have come from."""
        above, secrets = ctx._parent, self._secrets.get(ctx._agent_path)
        if secrets is None or (above is not None and above._plan.is_user_composite):  # which may have renewed a token
            values = members_of(ctx._scope.run.deps)
            while above is not None:
                if above._is_mapped:
                    texts = survey(above._plan.agent.input_mapping, _LARGEST, keys=False).parts
                    values += [text for text in texts if isinstance(text, str) and "${" not in text]
                above = above._parent
            secrets = self._secrets[ctx._agent_path] = Secrets(values)
        return secrets


def _holder_of(ctx: Call) -> Call:
    """The call that has the source of this one's input."""
    while ctx._origin is _SAME_AS_CALLER:
        ctx = _caller_of(ctx)
    return ctx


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
