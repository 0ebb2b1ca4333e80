"""Users' checks and callbacks. Each is a leaf, so it may have side effects and a resumed run does not repeat it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ClassVar

from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.api.context_parameter import context_keywords
from loopwright.core.base.errors import LoopwrightError
from loopwright.core.base.media import Content, attached, labelled, media_in
from loopwright.core.definitions.fields import is_async, maybe_await
from loopwright.core.runtime import engine
from loopwright.core.values.conversion import as_content
from loopwright.core.values.copying import copy_value

_NO_REASON = "the check of your work failed"


class Blocked(LoopwrightError):
    """Raise it in a check to block what is being checked. The message is the reason."""


async def call_hook(function: Callable[..., Any], ctx: Context, *arguments: Any) -> Any:
    """Call a user's function, with `ctx` too if it has such a parameter, and in a thread unless it is async."""
    if keywords := context_keywords(function, ctx, len(arguments)):
        function = functools.partial(function, **keywords)
    return await maybe_await(
        function(*arguments) if is_async(function) else await engine.in_thread(function, *arguments)
    )


class _Hook(BaseAgent):
    """Runs the coroutine function that it is given."""

    leaf: ClassVar[bool] = True

    async def execute(self, input: Any, ctx: Context) -> Any:
        return await input(ctx)


@functools.cache
def leaf_named(name: str) -> BaseAgent:
    """The leaf that runs the hook `name`."""
    return _Hook(name=name)


def is_leaf(value: Any) -> bool:
    """Whether `value` came from `leaf_named`."""
    return isinstance(value, _Hook)


async def as_leaf(ctx: Context, name: str, work: Callable[[Context], Any]) -> Any:
    """Do `work` as the leaf `name` beneath `ctx`. It is a `partial` and no closure, so that it can go to a worker."""
    return await ctx.call(leaf_named(name), work)


async def checked(ctx: Context, name: str, check: Callable[..., Any] | None, *arguments: Any) -> Any:
    """The last argument, or what `check` rewrites it to. Raise `Blocked` if the check raises that or returns False."""
    if check is None:
        return arguments[-1]
    verdict = await as_leaf(ctx, name, functools.partial(_check, name, check, arguments))
    if "blocked" in verdict:
        raise Blocked(verdict["blocked"])
    return verdict["value"]


async def checked_content(
    ctx: Context, name: str, check: Callable[..., Any], *arguments: Any, content: Content
) -> Content:
    """`checked`, for a check that reads text. Media stay attached unless it answers with media of its own."""
    answer = as_content(await checked(ctx, name, check, *arguments, labelled(content)))
    return answer if media_in(answer) else attached(labelled(answer), media_in(content))


async def _check(name: str, check: Callable[..., Any], arguments: tuple[Any, ...], leaf: Context) -> dict[str, Any]:
    mine = [copy_value(argument) for argument in arguments]
    try:
        answer = await call_hook(check, leaf, *mine)
    except Blocked as blocked:
        return {"blocked": str(blocked) or f"{name} refused it"}
    if answer is False:
        return {"blocked": f"{name} refused it"}
    return {"value": mine[-1] if answer is None or answer is True else answer}


async def objection(ctx: Context, verify: Callable[..., Any], answer: Any) -> str | None:
    """Why `verify` refuses an answer, or None if it accepts it."""
    reason: str | None = await as_leaf(ctx, "verify", functools.partial(_verify, verify, answer))
    return reason


async def _verify(verify: Callable[..., Any], answer: Any, leaf: Context) -> str | None:
    try:
        verdict = await call_hook(verify, leaf, answer)
    except Blocked as blocked:
        verdict = str(blocked)
    if verdict is None:
        return None
    if isinstance(verdict, str):  # a blank one, such as the output of a command that failed silently, refuses too
        return verdict if verdict.strip() else _NO_REASON
    if verdict not in (True, False) or type(verdict).__name__ not in ("bool", "bool_"):
        raise TypeError(f"`verify` returns True to accept, or False or a reason to refuse, not {verdict!r}")
    return None if verdict else _NO_REASON
