"""Safeguarded Anderson acceleration: choosing a loop's next input from its past inputs and outputs."""

from __future__ import annotations

from typing import Any

import numpy

from loopwright.conditions.vectors import NOISE, Flat, can_rebuild, flatten, multipliers, norm, rebuild, secants
from loopwright.core.loops.iterations import Iterations
from loopwright.core.strategies.loop import Loop

_DEPTH = 20
"""How many past iterations an extrapolation may draw on."""
_GROWTH = 4.0
"""The factor by which the longest jump allowed grows when it succeeds, and shrinks when it fails."""
_WORSE = 2.0
"""A jump is dropped if it multiplies the residual by this. A good one along a slow mode often raises it a little."""
_LONGEST_PAUSE = 64


def initial() -> dict[str, Any]:
    """The memory of an accelerated loop."""
    return {"outputs": [], "residuals": [], "layout": "", "reach": _GROWTH, "pause": 0, "failures": 0, "guess": None}


async def drive(run: Iterations, body: Any) -> None:
    """Run the loop to its end, on a guess wherever there is one."""
    memory, loop = run.memory, run.loop
    while True:
        if memory["guess"] is None:
            if not await run.step(body):
                return
        elif not await run.attempt(body, memory["guess"], keep=lambda output: _is_progress(memory, output)):
            _retreat(memory)
            continue
        _learn(memory, loop)
        # Recorded, since another machine's linear algebra may round differently.
        memory["guess"] = await loop.decide(lambda: _extrapolate(memory, loop.output), key="accelerate")


def _is_progress(memory: dict[str, Any], output: Any) -> bool:
    """Whether to keep what the body gave for `memory["guess"]`."""
    given, flat = flatten(memory["guess"]), flatten(output)
    if given is None or flat is None or flat.layout != given.layout or not flat.is_finite:
        return False
    return norm(flat.vector - given.vector) < _WORSE * norm(memory["residuals"][-1])


def _learn(memory: dict[str, Any], loop: Loop) -> None:
    """Take in an iteration that was kept."""
    given, flat = flatten(loop.input), flatten(loop.output)
    if flat is None or not can_rebuild(loop.output):
        raise TypeError(
            f"`accelerate` needs an output of numbers, arrays, or lists and dicts of them, and this "
            f"{type(loop.output).__name__} is not: keep anything else in the state, or turn `accelerate` off"
        )
    outputs, residuals = memory["outputs"], memory["residuals"]
    if given is None or not (given.layout == flat.layout == memory["layout"] and flat.is_finite and given.is_finite):
        del outputs[:], residuals[:]
    memory["layout"] = flat.layout
    if given is not None and given.layout == flat.layout and flat.is_finite and given.is_finite:
        outputs.append(flat.vector)
        residuals.append(flat.vector - given.vector)
        del outputs[: -_DEPTH - 1], residuals[: -_DEPTH - 1]
    if memory["guess"] is None:
        memory["pause"] = max(memory["pause"] - 1, 0)
    elif norm(residuals[-1]) < norm(residuals[-2]):
        memory.update(failures=0, reach=min(memory["reach"] * _GROWTH, 1e16))
    else:
        memory["reach"] = max(_last_jump(memory) / 2, 1.0)


def _retreat(memory: dict[str, Any]) -> None:
    """After a guess that was dropped, start afresh from plain steps, and take more of them each time."""
    given = flatten(memory["guess"])
    assert given is not None
    jump = norm(given.vector - memory["outputs"][-1]) / norm(memory["residuals"][-1])
    memory.update(reach=max(jump / _GROWTH, 1.0), pause=min(2 ** memory["failures"], _LONGEST_PAUSE))
    memory.update(failures=memory["failures"] + 1, guess=None)
    del memory["outputs"][:-1], memory["residuals"][:-1]


def _extrapolate(memory: dict[str, Any], output: Any) -> Any:
    """The next input, in the form of the last output, or None for a plain step."""
    residuals, flat = memory["residuals"], flatten(output)
    if memory["pause"] or len(residuals) < 2 or flat is None:
        return None
    with numpy.errstate(all="ignore"):
        jump = _jump(memory, flat)
        if jump is None or not 0 < (length := norm(jump)) < numpy.inf:
            return None
        guess = rebuild(output, flat.vector + jump * min(1.0, memory["reach"] * norm(residuals[-1]) / length))
    return guess if (made := flatten(guess)) and made.is_finite and (made.vector != flat.vector).any() else None


def _attracts(modes: Any) -> bool:
    """Whether every mode shrinks. One that turns must do so clearly, or rounding would pass a cycle for a spiral."""
    return bool((1 - abs(modes) > numpy.minimum(1e-3 * abs(1 - modes), 1e-6)).all())


def _last_jump(memory: dict[str, Any]) -> float:
    outputs, residuals = memory["outputs"], memory["residuals"]
    return norm(outputs[-1] - residuals[-1] - outputs[-2]) / norm(residuals[-2])


def _jump(memory: dict[str, Any], flat: Flat) -> Any:
    """From the last output to the fixed point of a linear model of the body, unless plain steps would not go there."""
    residual, noise = memory["residuals"][-1], NOISE * flat.rounding
    model = secants(memory["residuals"], memory["outputs"], noise) if norm(residual) > noise else None
    if model is None or not _attracts(multipliers(*model)):
        return None
    basis, images = model
    return -images @ (basis.T @ residual)
