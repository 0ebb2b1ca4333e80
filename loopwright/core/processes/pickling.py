"""Values as they cross between a run and its worker.

cloudpickle sends by value what the other side could not import, such as a lambda or a class in `__main__`.
"""

from __future__ import annotations

import functools
import io
import pickle
import sys
import types
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

import cloudpickle
from tblib.pickling_support import pickle_traceback

from loopwright.core.base import private_modules
from loopwright.core.base.errors import LoopwrightError
from loopwright.core.base.stand_ins import describe_error, rebuild_error
from loopwright.core.state.view import State

_CachedFunction = type(functools.cache(len))
_ERROR_LINKS = ("__cause__", "__context__", "__suppress_context__", "__traceback__")
PLAIN_DATA = "Pass plain data, and open any client, file or lock inside the step"


class UnpicklableValue(LoopwrightError):
    """A value cannot be copied to a worker process, or back from one."""


class Parcel(NamedTuple):
    """A pickled value, with the words for it and the cure in case it cannot be unpickled."""

    data: bytes
    what: str
    cure: str


class Packer:
    """Pickles and unpickles for one side of one call.

    A class that the worker was sent returns as a number. Otherwise cloudpickle would overwrite the members of the
    original with those of the worker's copy, whose methods see only a snapshot of their module.
    """

    def __init__(self, *, is_worker: bool) -> None:
        self.is_worker = is_worker
        self.classes: dict[int, type] = {}
        """Those that the run has sent, by their id in its process."""
        self.numbers: dict[int, int] = {}
        """In a worker, the key in `classes` for each class's id here."""
        self.modules: dict[str, ModuleSpec] = {}
        """The imported modules that what was packed refers to."""

    def pack(self, value: Any, what: str, cure: str = PLAIN_DATA) -> Parcel:
        pickler = _Pickler(file := io.BytesIO(), self)
        try:
            pickler.dump(value)
            pickler.dump({} if self.is_worker else dict(pickler.classes))
        except Exception as error:
            raise _refusal(what, "pickled", error, cure) from None
        self.classes |= pickler.classes
        return Parcel(file.getvalue(), what, cure)

    def unpack(self, parcel: Parcel) -> Any:
        unpickler = _Unpickler(io.BytesIO(parcel.data), self.classes)
        try:
            value, classes = unpickler.load(), unpickler.load()
        except (Exception, SystemExit) as error:
            is_missing = isinstance(error, ImportError | AttributeError)
            cure = "Define what it uses at the top level of a module on sys.path" if is_missing else parcel.cure
            raise _refusal(parcel.what, "unpickled", error, cure) from error
        self.classes |= classes
        self.numbers |= {id(kind): number for number, kind in classes.items()}
        return value

    def pack_error(self, error: BaseException) -> tuple[Parcel | None, dict[str, Any]]:
        try:
            return self.pack(error, "an error"), describe_error(error)
        except UnpicklableValue:
            return None, describe_error(error)

    def unpack_error(self, parcel: Parcel | None, described: dict[str, Any]) -> BaseException:
        """The error with its frames, or if it cannot cross a stand-in that has them as a note."""
        try:
            return rebuild_error(described) if parcel is None else self.unpack(parcel)
        except UnpicklableValue:
            return rebuild_error(described)


def _refusal(what: str, verb: str, error: BaseException, cure: str) -> UnpicklableValue:
    cause = f"{type(error).__name__}: {error}"
    return UnpicklableValue(f"process=True copies {what} between processes, but it cannot be {verb} ({cause}). {cure}")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, packer: Packer) -> None:
        super().__init__(file)
        self.classes: dict[int, type] = {}
        self._packer = packer

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            if (number := self._packer.numbers.get(id(value))) is not None and self._is_copied(value):
                return _sent_class, (number,)
            self.classes[id(value)] = value
        if isinstance(value, type | types.FunctionType | _CachedFunction | types.ModuleType):
            return self._reduce_code(value)
        if isinstance(value, BaseException):
            return _reduce_error(value)
        if isinstance(value, types.TracebackType):
            return pickle_traceback(value)
        if type(value) is State:
            return dict, (value.to_dict(),)
        return super().reducer_override(value)

    def _is_copied(self, code: Any) -> bool:
        """Whether a class or a function crosses by value."""
        return code.__module__ == "__main__" or _member(sys.modules.get(code.__module__), code.__qualname__) is not code

    def _reduce_code(self, code: Any) -> Any:
        is_module = isinstance(code, types.ModuleType)
        home, name = (code.__name__, "") if is_module else (code.__module__, getattr(code, "__qualname__", "<"))
        for reference in private_modules.in_use.valuerefs():  # a list, since another thread may be adding one
            if (origin := reference()) and (module := origin.loaded.get(home)) and _member(module, name) is code:
                return _private_member, (origin, home, vars(module).get("__file__"), name)
        if spec := getattr(sys.modules.get(home), "__spec__", None):
            self._packer.modules[home] = spec
        if type(code) is _CachedFunction and self._is_copied(code):  # pickle knows one only by its name
            return _cached, (code.__wrapped__, code.cache_parameters())
        return super().reducer_override(code)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, classes: dict[int, type]) -> None:
        super().__init__(file)
        self._classes = classes

    def find_class(self, module: str, name: str) -> Any:
        is_ours = (module, name) == (__name__, _sent_class.__name__)
        return self._classes.__getitem__ if is_ours else super().find_class(module, name)


def _sent_class(number: int) -> type:
    raise NotImplementedError  # `_Unpickler` puts its own look-up in this name's place


def _member(holder: Any, qualified_name: str) -> Any:
    for name in filter(None, qualified_name.split(".")):
        holder = getattr(holder, name, None)
    return holder


def _private_member(origin: private_modules.PrivateModules, module: str, file: str | None, name: str) -> Any:
    return functools.reduce(getattr, filter(None, name.split(".")), origin.named(module, file))


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_error(error: BaseException) -> Any:
    reduced: Any = error.__reduce__()
    make, arguments, *state = reduced
    if isinstance(type(error).__reduce__, types.MethodDescriptorType) and make is type(error):
        make, arguments = _bare_error, (make, arguments)
    links = {name: getattr(error, name) for name in _ERROR_LINKS}
    return make, arguments, (state[0] if state else None, links), None, None, _restore_error


def _bare_error(kind: Any, arguments: tuple[Any, ...]) -> BaseException:
    """An error made without its own `__init__`, whose parameters are seldom its `args`, as pickle assumes."""
    built_in: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: BaseException = built_in.__new__(kind, *arguments)
    built_in.__init__(error, *arguments)
    return error


def _restore_error(error: BaseException, parts: tuple[Any, dict[str, Any]]) -> None:
    state, links = parts
    if state:
        error.__setstate__(state)
    for name, link in links.items():
        object.__setattr__(error, name, link)
