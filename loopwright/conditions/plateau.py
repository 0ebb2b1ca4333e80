"""Early stopping."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

from pydantic import Field

from loopwright.core.definitions.fields import Positive
from loopwright.core.strategies.condition import Condition, Outlook
from loopwright.core.strategies.loop import Loop
from loopwright.core.strategies.selectors import Selector, label, select_finite


class Plateau(Condition):
    """True once `patience` iterations in a row have not bettered the best `metric` by more than `min_delta`.

    Lower is better, unless `mode` is `max`.
    """

    _only_computes: ClassVar[bool] = True

    metric: Selector = Field(default="output", kw_only=False)
    patience: Positive = 5
    mode: Literal["min", "max"] = "min"
    min_delta: float = Field(default=0.0, ge=0, allow_inf_nan=False)

    def initialize(self) -> Any:
        return {"last": None, "best": None, "best_at": 0, "waited": 0}

    def observe(self, memory: Any, loop: Loop) -> None:
        value, best = select_finite(self.metric, loop), memory["best"]
        if best is None or (best - value if self.mode == "min" else value - best) > self.min_delta:
            memory.update(last=value, best=value, best_at=loop.iteration, waited=0)
        else:
            memory.update(last=value, waited=memory["waited"] + 1)

    async def holds(self, memory: Any, loop: Loop) -> bool:
        return bool(memory["waited"] >= self.patience)

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        name, waited = label(self.metric), memory["waited"]
        if memory["best"] is None:
            return f"{name} has no value yet."
        best = f"{memory['best']:.6g} in iteration {memory['best_at']:,}"
        if not waited:
            return f"{name} was still improving: it reached {best}."
        direction = "fallen" if self.mode == "min" else "risen"
        margin = f" by more than {self.min_delta:g}" if self.min_delta else ""
        return f"{name} has not {direction}{margin} since it reached {best} ({waited} of {self.patience} tries)."

    def evidence(self, memory: Any) -> dict[str, Any]:
        return {} if memory["best"] is None else {key: memory[key] for key in ("best", "best_at", "last", "waited")}

    def outlook(self, memory: Any) -> Outlook:
        return Outlook(memory["last"], max(self.patience - memory["waited"], 0) if memory["waited"] else None)
