"""A list of models, of which the first that can answer does."""

from __future__ import annotations

from collections.abc import Sequence

from loopwright.core.base.errors import UsageError
from loopwright.core.base.model import (
    ContextOverflow,
    MediaRefused,
    Model,
    ModelError,
    ModelLike,
    ModelRequest,
    ModelResponse,
    OnDelta,
    OutOfCredit,
    load_libraries,
)
from loopwright.core.base.usage import Usage
from loopwright.models.call import current_listener
from loopwright.models.media_types import for_model
from loopwright.models.resolve import resolve_model

_ANOTHER_MAY_DO = (ContextOverflow, OutOfCredit, MediaRefused)


class FallbackModel(Model):
    """Asks the next of `models` when one is down, limited or out of credit, or cannot take the request's size or media.

    Every request starts from the first. When all fail, the whole list is retried as the first model's `retries` say.
    """

    def __init__(self, models: Sequence[ModelLike]) -> None:
        if not isinstance(models, list | tuple) or not models or any(model is None for model in models):
            raise UsageError(f"FallbackModel takes a list of one or more models, in the order to try, not {models!r}.")
        self.models = tuple(map(resolve_model, models))
        first = self.models[0]
        self.provider, self.name = first.provider, first.name
        self.retries, self.retry_delay = first.retries, first.retry_delay
        self.media_types = frozenset(kind for model in self.models for kind in model.media_types)

    def __repr__(self) -> str:
        return f"FallbackModel({list(self.models)!r})"

    @property
    def identity(self) -> str:
        return " or ".join(model.identity for model in self.models)

    def price(self, usage: Usage) -> float | None:
        """The highest of the models' prices, which a budget reserves. A call is charged at that of its own model."""
        prices = [price for model in self.models if (price := model.price(usage)) is not None]
        return max(prices) if len(prices) == len(self.models) else None

    async def respond(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        listener = current_listener.get()
        errors: list[ModelError] = []
        for model in self.models:
            if listener is not None:
                if errors:
                    await listener.start_again(errors[-1], 0.0)
                listener.model = model
            try:
                sent = for_model(request, model) if listener is None else listener.prepare(request)
                return await model.respond(sent, on_delta)
            except ModelError as error:
                if not (error.retryable or isinstance(error, _ANOTHER_MAY_DO)):
                    raise
                errors.append(error)
        raise _combined(errors) from errors[-1]

    async def _load_libraries(self) -> None:
        await load_libraries(self.models[0])


def _combined(errors: list[ModelError]) -> ModelError:
    """One error for them all, which is retried as soon as any model may be."""
    message = "No model could answer.\n" + "\n".join(f"{n}. {error}" for n, error in enumerate(errors, 1))
    if waits := [error.retry_after for error in errors if error.retryable]:
        known = [wait for wait in waits if wait is not None]
        return ModelError(message, retryable=True, retry_after=min(known) if len(known) == len(waits) else None)
    shared = (kind for kind in _ANOTHER_MAY_DO if all(isinstance(error, kind) for error in errors))
    return next(shared, ModelError)(message)
