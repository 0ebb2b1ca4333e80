"""Options of a loop that are valid apart, but together would not do what was meant."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from loopwright.accumulators import Accumulator, Best
from loopwright.conditions import Condition, Consensus, Convergence, Fixed, Plateau
from loopwright.core.definitions.definition import flattened
from loopwright.core.loops.rules import VOTES_FEED_BACK
from loopwright.core.strategies.condition import parts_of

if TYPE_CHECKING:
    from loopwright.workflows.loop import LoopAgent


def not_a_list(value: Any) -> Any:
    """Check the value of `while`."""
    if isinstance(value, list | tuple):
        raise ValueError("a list under `while` could mean any or all: write {type: all, conditions: [...]}, or use &")
    return value


def check_loop(loop: LoopAgent) -> None:
    """Raise `ValueError` if the loop's options do not fit together."""
    until, while_, bests = parts_of(loop.until), parts_of(loop.while_), list(_bests(loop.accumulator))
    if loop.over is None and (loop.batch_size or loop.prefetch):
        raise ValueError('`batch_size` and `prefetch` need `over`: for the loop\'s own input, write over="input"')
    if any(isinstance(part, Fixed) for part in while_):
        raise ValueError("Fixed is false until its count is reached, so it belongs under `until`, not `while`")
    if isinstance(loop.while_, Convergence | Plateau):
        name = type(loop.while_).__name__
        raise ValueError(f"{name} is false at first, so no iteration would run: it belongs under `until`")
    if _has_judge(while_) and not _has_judge(until) and any(map(_ranks_outputs_by_verdict, bests)):
        raise ValueError(
            "a judge under `while` scores the coming input, so Best would give each output the score of the one "
            'before: put the judge under `until`, or set keep="input"'
        )
    if loop.over is None and any(isinstance(part, Consensus) for part in (*until, *while_)):
        raise ValueError(f"{VOTES_FEED_BACK} (in YAML, `type: sample`)")
    check_modes(loop.until, loop.while_, loop.accumulator)


def check_modes(until: Any, while_: Any, accumulator: Any) -> None:
    """Raise `ValueError` if a `Plateau` and a `Best` disagree on which way is better."""
    for plateau in (part for part in (*parts_of(until), *parts_of(while_)) if isinstance(part, Plateau)):
        if any(_disagree_by_default(plateau, best) for best in _bests(accumulator)):
            raise ValueError(
                "Plateau and Best follow the same metric, but one takes lower as better and the other higher, so the "
                'loop would give its worst iteration: give both the same `mode`, "min" or "max"'
            )


def _bests(accumulator: Any) -> Iterator[Best]:
    if isinstance(accumulator, Best):
        yield accumulator
    elif isinstance(accumulator, Accumulator):
        for member in flattened([getattr(accumulator, field) for field in type(accumulator).model_fields]):
            yield from _bests(member)


def _has_judge(parts: list[Condition]) -> bool:
    return any(part.type == "llm" for part in parts)


def _ranks_outputs_by_verdict(best: Best) -> bool:
    return best.keep == "output" and isinstance(best.by, str) and "loop.verdict" in best.by


def _disagree_by_default(plateau: Plateau, best: Best) -> bool:
    first, second = (m.removeprefix("output.") if isinstance(m, str) else m for m in (plateau.metric, best.by))
    is_meant = "mode" in plateau.model_fields_set and "mode" in best.model_fields_set
    return first == second and plateau.mode != best.mode and not is_meant
