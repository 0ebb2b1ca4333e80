import functools
import threading

import pytest

from loopwright import Context, FunctionAgent, MapAgent

pytestmark = pytest.mark.anyio


class Doubler:
    async def __call__(self, n):
        return 2 * n


def typed(n, scale=2, context: Context = None):
    return n * scale, context.path


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        return function(*args, **keywords)

    return wrapper


@passing_on
async def decorated(n, ctx):
    return n, ctx.path


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: "nothing", "nothing"),
        (lambda n: n, 3),
        (lambda n, scale=2: n * scale, 6),
        (lambda n, c: (n, c.path), (3, "step")),
        (lambda ctx: ctx.path, "step"),
        (lambda ctx, n: (n, ctx.path), (3, "step")),
        (lambda n, *, ctx: (n, ctx.path), (3, "step")),
        (lambda *args: args, (3,)),
        (typed, (6, "step")),
        (decorated, (3, "step")),
        (functools.partial(pow, 2), 8),
        (str, "3"),
        (Doubler(), 6),
    ],
)
@pytest.mark.parametrize("inline", [False, True])
async def test_a_function_gets_what_it_asks_for(function, expected, inline):
    assert (await FunctionAgent(function, name="step", inline=inline).run(3)).output == expected


@pytest.mark.parametrize("inline", [False, True])
async def test_a_sync_function_runs_in_a_thread_unless_inline(inline):
    result = await FunctionAgent(lambda: threading.get_ident(), inline=inline).run()
    assert (result.output == threading.get_ident()) == inline


async def test_threads_are_limited_only_by_concurrency():
    everyone = threading.Barrier(50, timeout=30)
    result = await MapAgent(lambda: everyone.wait(), concurrency=50).run(range(50))
    assert sorted(result.output) == list(range(50))
