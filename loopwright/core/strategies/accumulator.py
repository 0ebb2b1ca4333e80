"""The base of all accumulators, and a dict of them as one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from loopwright.core.definitions.definition import Definition
from loopwright.core.definitions.fields import resolved
from loopwright.core.strategies.loop import Loop
from loopwright.core.values.copying import Log, copy_value


class Accumulator(Definition):
    """Folds a loop's outputs into its result. The running `total` should be storable data, for checkpoints."""

    _changes_output: ClassVar[bool] = True
    _only_computes: ClassVar[bool] = True

    def initialize(self) -> Any:
        """The total before any iteration."""
        return None

    def accumulate(self, total: Any, output: Any, loop: Loop) -> Any:
        """Return the total with one more output, which it may keep without copying. It may modify `total`."""
        raise NotImplementedError(f"{type(self).__name__} needs an `accumulate(self, total, output, loop)` method")

    def finalize(self, total: Any) -> Any:
        """The loop's result. It is also called while the loop runs, so it must not modify `total`."""
        return total

    @classmethod
    def _from_shorthand(cls, value: Any, context: Any) -> Any:
        value = resolved(value, context)
        if isinstance(value, Accumulator):
            return value
        if isinstance(value, Mapping) and value:
            return _Named.model_validate({"members": value}, context=context)
        return super()._from_shorthand(value, context)

    def _add(self, total: Any, loop: Loop) -> Any:
        total = self.accumulate(total, copy_value(loop.output) if self._changes_output else loop.output, loop)
        if total is None and self.initialize() is not None:
            raise TypeError(f"{type(self).__name__}.accumulate returned None: it must return the total")
        return total

    def _result(self, total: Any, last: Any) -> Any:
        """`finalize`, given the last output, or the loop's input if there is none."""
        return self.finalize(total)

    def _source_iteration(self, total: Any, last: int) -> int | None:
        """The iteration, from 0, that the result came from, if it knows of one. `last` is the last that succeeded."""
        return None

    def _require_result(self, total: Any) -> None:
        """Raise if the loop, which has now ended, has nothing to return."""

    def _with_default_answer(self, answer: Any) -> Accumulator:
        """Itself, with this selector in every `Vote` that has none."""
        return self


class _Named(Accumulator):
    """A dict of accumulators, which gives a dict."""

    members: dict[str, Accumulator]

    def initialize(self) -> Any:
        return {name: member.initialize() for name, member in self.members.items()}

    def _add(self, total: Any, loop: Loop) -> Any:
        for name, member in self.members.items():
            total[name] = member._add(total[name], loop)
        return total

    def _result(self, total: Any, last: Any) -> Any:
        results = {}
        for name, member in self.members.items():
            result = member._result(total[name], last)
            # Members that keep an output share it, but a step may change any one result. A log is too long to copy.
            results[name] = result if member._changes_output or type(result) is Log else copy_value(result)
        return results

    def _require_result(self, total: Any) -> None:
        for name, member in self.members.items():
            member._require_result(total[name])

    def _with_default_answer(self, answer: Any) -> Accumulator:
        return _Named(members={name: member._with_default_answer(answer) for name, member in self.members.items()})
