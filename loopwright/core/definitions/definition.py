"""The base of everything that a user declares: agents, conditions, accumulators and guards."""

from __future__ import annotations

import inspect
import itertools
import re
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, ValidationError, ValidationInfo, model_validator

from loopwright.core.base.errors import hint
from loopwright.core.base.lazy import import_providers
from loopwright.core.definitions.added_members import make_room_for_own_members
from loopwright.core.expressions.templates import text_reads

_INERT = ("name", "description")
_ADK_SPELLINGS = {"sub_agents": ("steps", "agents", "body", "handoffs", "tools"), "instruction": ("instructions",)}

if TYPE_CHECKING:
    _Positional = type(BaseModel)
else:

    class _Positional(type(BaseModel)):
        def __call__(cls, *args, **keywords):
            if args:
                first = cls._first_field()
                if len(args) > 1 or first is None or first in keywords:
                    allowed = f"only `{first}` by position, and only once" if first else "nothing by position"
                    raise TypeError(f"{cls.__name__} takes {allowed}. Put several items in a list, and name options")
                keywords[first] = args[0]
            try:
                return super().__call__(**keywords)
            except ValidationError as error:
                _advise(error, cls)
                raise


class _Model(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        validate_by_name=True,
        defer_build=True,
        hide_input_in_errors=True,
    )


if not TYPE_CHECKING:
    _Model = _Positional("_Model", (_Model,), {"__module__": __name__})


class Definition(_Model):
    """An immutable, checked declaration that holds no run state.

    A direct subclass starts a family, such as the conditions. Where a family is expected, a dict is built into the
    member that its `type` names. A base or a part of ours that users do not name passes `listed=False`.
    """

    type: ClassVar[str]
    """The name in YAML: by default the class's, in snake case."""
    _family: ClassVar[Any] = None
    _members: ClassVar[dict[str, Any]]
    _only_computes: ClassVar[bool] = False
    """Whether its own code never waits, and never touches the event loop."""

    def __init_subclass__(cls, *, listed: bool = True, **options: Any) -> None:
        super().__init_subclass__(**options)
        _check_overrides(cls)
        make_room_for_own_members(cls)
        if "type" not in cls.__dict__:
            cls.type = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__.removesuffix("Agent") or "Agent").lower()
        if cls._family is None:
            cls._family, cls._members = cls, {}
        elif listed and cls.__module__.startswith("loopwright.") and not cls.__name__.startswith("_"):
            cls._members.setdefault(cls.type, cls)

    @classmethod
    def _first_field(cls) -> str | None:
        return next((name for name in cls.model_fields if name not in cls._family.model_fields), None)

    @classmethod
    def _from_shorthand(cls, value: Any, context: Any) -> Any:
        """Build a member of this family, or its fields, from what may stand for one, such as a function."""
        raise ValueError(f"expected a {cls.__name__}, not {type(value).__name__}: give one of {_types(cls)}")

    @model_validator(mode="wrap")
    @classmethod
    def _choose_member(cls, value: Any, handler: ModelWrapValidatorHandler[Self], info: ValidationInfo) -> Any:
        if isinstance(value, Definition) and isinstance(value, cls._family):
            return value if isinstance(value, cls) else handler(value)
        if cls is not cls._family:
            return handler(value)
        if isinstance(value, type) and issubclass(value, Definition):
            raise ValueError(f"{value.__name__} is a class: write {value.__name__}(...)")
        if not isinstance(value, Mapping) or not isinstance(value.get("type"), str):
            built = cls._from_shorthand(value, info.context)
            return built if isinstance(built, Definition) else handler(built)
        fields = dict(value)
        kind = fields.pop("type")
        if kind not in cls._members and kind not in built_in_types(cls):
            raise ValueError(f"unknown type {kind!r}.{hint(kind, cls._members)}")
        return cls._members[kind].model_validate(fields, context=info.context)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy with some fields changed, checked like a new definition."""
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | dict(update or {}))

    def _values(self) -> Iterator[Any]:
        """The fields' values, with lists and dicts opened."""
        for name in type(self).model_fields:
            yield from self._values_of(name)

    def _values_of(self, field: str) -> Iterator[Any]:
        return flattened(getattr(self, field))

    def _may_read(self, word: str) -> bool:
        """Whether anything in here might read the name `word`. Users' code might read anything."""
        return not type(self).__module__.startswith("loopwright.") or may_read(
            [getattr(self, field) for field in type(self).model_fields if field not in _INERT], word
        )

    def _is_thread_neutral(self) -> bool:
        """Whether the engine may work through it in any thread. Users' code may depend on the event loop's."""
        is_ours = type(self).__module__.startswith("loopwright.")
        return is_ours and self._only_computes and is_thread_neutral(list(self._values()))


def family_of(cls: type[Definition]) -> type[Definition]:
    """The direct subclass of `Definition` that `cls` is or descends from."""
    return cls._family  # type: ignore[no-any-return]


def built_in_types(family: type[Definition]) -> dict[str, Any]:
    """Loopwright's own classes in `family`, by `type`."""
    import_providers(family_of(family).__name__)  # a class joins its family when it is defined
    return family._members


def positional_field(cls: type[Definition]) -> str | None:
    """The one field that may be given by position."""
    return cls._first_field()


loader_warnings: ContextVar[list[str] | None] = ContextVar("loader_warnings", default=None)
"""Where warnings go while a file's loader builds a definition, since it knows the line."""


def warn_builder(message: str) -> None:
    """Warn at the line of the user's code that builds a definition."""
    if (collected := loader_warnings.get()) is not None:
        return collected.append(message)
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    ours = itertools.takewhile(lambda name: name.partition(".")[0] in ("loopwright", "pydantic"), modules)
    warnings.warn(message, stacklevel=1 + sum(1 for _ in ours))


def _advise(error: ValidationError, cls: type[BaseModel]) -> None:
    """Add the cure to pydantic's account of the commonest slips in a constructor's call."""
    for problem in error.errors():
        name = problem["loc"][0] if len(problem["loc"]) == 1 else None
        if name and problem["type"] == "extra_forbidden":
            error.add_note(f"{cls.__name__} has no option {name!r}.{_meant(str(name), cls)}")
        elif name and "instance of Sequence" in problem["msg"]:
            error.add_note(f"`{name}` takes a list, also for one item: write {name}=[...].")


def _meant(name: str, cls: type[BaseModel]) -> str:
    ours = next((field for field in _ADK_SPELLINGS.get(name, ()) if field in cls.model_fields), None)
    if ours is None:
        return hint(name, cls.model_fields)
    cure = "body=SequentialAgent([...])" if ours == "body" else f"{ours}="
    return f" That is Google ADK's word: write {cure}, or build ADK's own agent and pass it to loopwright.as_agent."


def _check_overrides(cls: type[Any]) -> None:
    """Refuse `async def` in place of `def`, where the body would silently never run, and the reverse."""
    for name, own in vars(cls).items():
        if name.startswith("_") or not inspect.isfunction(own):
            continue
        inherited = next((vars(base)[name] for base in cls.__mro__[1:] if name in vars(base)), None)
        if inspect.isfunction(inherited) and _is_async(own) != _is_async(inherited):
            right, wrong = ("async def", "def") if _is_async(inherited) else ("def", "async def")
            raise TypeError(f"{cls.__name__}.{name} must be written with `{right}`, not `{wrong}`")


def _is_async(method: Any) -> bool:
    return inspect.iscoroutinefunction(method) or inspect.iscoroutinefunction(inspect.unwrap(method))


def may_read(value: Any, word: str) -> bool:
    """Whether a field's value might read the name `word`. It errs toward yes."""
    for item in flattened(value):
        if isinstance(item, Definition):
            if item._may_read(word):
                return True
        elif text_reads(item, word) if isinstance(item, str) else callable(item):
            return True
    return False


def is_thread_neutral(value: Any) -> bool:
    """Whether the engine may work through a field's value in any thread. It errs toward no."""
    items = flattened(value)
    return all(item._is_thread_neutral() if isinstance(item, Definition) else not callable(item) for item in items)


def flattened(value: Any) -> Iterator[Any]:
    """The items in nested lists, tuples and dicts, or else the value itself."""
    if type(value) in (list, tuple, dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from flattened(item)
    else:
        yield value


def _types(family: type[Definition]) -> str:
    return ", ".join(f"{{type: {kind}}}" for kind in sorted(built_in_types(family)))
