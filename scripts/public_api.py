"""Print the public API: exported names, arguments and their accepted forms, flags, YAML keys, routes and variables.

A line is `subject: fact | fact`. No fact depends on where a thing is defined, or on how Python spells a type. So a
compatible change only adds facts, which `tests/project/test_public_api.py` relies on.
"""

import ast
import collections
import contextlib
import datetime
import importlib
import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
import types
import typing
from pathlib import Path
from unittest import mock

import pydantic
import typer

import loopwright
from loopwright.cli.app import _app
from loopwright.events import Event
from loopwright.models import resolve_model
from loopwright.server import create_app
from loopwright.store import SqliteStore
from loopwright.tools import WebSearch

MODULES = [loopwright] + [
    importlib.import_module(module.name)
    for module in pkgutil.iter_modules(loopwright.__path__, "loopwright.")
    if not module.name.endswith("__main__")
]
EXPORTS = {
    f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in getattr(module, "__all__", ())
}
ALL_NAMES = collections.ChainMap(
    *(vars(module) for name, module in sorted(sys.modules.items()) if name.startswith("loopwright")), vars(typing)
)
"""For annotations whose names are imported only for type checkers."""

HANDED_OUT = {"Context", "Loop", "Watch", "RunStream", "RemoteRun", "Result", "LoopResult", "Pending", "PassedError"}
HANDED_OUT |= {"Turn", "Observation", "Step", "Verdict", "Report", "RunFailed", "StepFailed", "InvalidAnswer"}
HANDED_OUT |= {"Iterations", "Records", "Session"}
HANDED_OUT |= {"Advice", "CaseResult", "Comparison", "CurvePoint", "EvaluationReport", "Rule", "Score"}
"""What a run hands to you. Their constructors are internal, as are the events'."""
OPAQUE = {"WholeRun"}
"""What is only passed from one method to another."""
OPERATORS = re.compile(
    r"__(r?(or|and|xor|add|sub|mul|matmul|rshift)|invert|neg|call|a?iter|a?next|a?enter|a?exit|await|len|contains"
    r"|(get|set|del)item|fspath)__"
)
CONTAINERS = [list, tuple, set, dict]
KINDS = [types.NoneType, bool, int, float, str, bytes, types.FunctionType, Path, *CONTAINERS]
DURATIONS = ["500ms", "30s", "5min", "2h", "1d", datetime.timedelta(seconds=30)]
PROVIDERS = ["openai", "anthropic", "openrouter", "gemini", "ollama"]
VARIABLE = re.compile(r"(LOOPWRIGHT|OTEL|XDG)_[A-Z_]+|EDITOR|VISUAL")
INTERNAL_VARIABLES = {"LOOPWRIGHT_MCP_SERVER"}


def step(value):
    return value


FORMS = {
    "a count": 3,
    "an expression": "input > 1",
    "a function": step,
    "a list of functions": [step],
    "a list of expressions": ["input > 1"],
    "a dict of functions": {"a": step},
    "a class": int,
    "a JSON schema": {"type": "integer"},
    "a dict for a condition": {"type": "fixed", "iterations": 1},
    "a dict for an accumulator": {"type": "last"},
}
"""What validators let a field take, whatever its annotation says."""
FORMS_BY_FIELD = {"rate": ["10/s", "10/min", "10/h"], "model": ["ollama:x"]}
NEEDED = {
    "Budget": {"tokens": 1},
    "Resources": {"memory_mb": 1},
    "Mcp": {"command": ["x"]},
    "BranchAgent": {"cases": {1: step}},
}
"""Fields that are optional one by one, but without which the class cannot be built."""


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("loopwright")


def is_exported(thing):
    return any(thing is each for each in EXPORTS.values())


def is_plain(value):
    if type(value) in (tuple, list, dict):
        return all(map(is_plain, value.items() if type(value) is dict else value))
    return value is None or type(value) in (bool, int, float, str)


def show(value):
    if isinstance(value, Path):
        value = value.as_posix()
    if type(value) is float and value.is_integer():
        value = int(value)
    return repr(tuple(value) if type(value) is list else value) if is_plain(value) else None


def describe_default(value):
    return [f"default {text}"] if (text := show(value)) else []


def attempt(function, *arguments, **keywords):
    """What the call gives, or None if it is refused."""
    with contextlib.suppress(Exception):
        return function(*arguments, **keywords)


def resolve(annotation, owner):
    annotation = getattr(annotation, "__forward_arg__", annotation)
    if not isinstance(annotation, str):
        return annotation
    names = collections.ChainMap(vars(sys.modules[owner.__module__]), ALL_NAMES)
    try:
        return resolve(eval(annotation, {}, names), owner)
    except NameError:
        return typing.Any


def split_union(annotation, owner):
    annotation = resolve(annotation, owner)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return [each for argument in arguments for each in split_union(argument, owner)]
    if origin in (typing.Annotated, typing.Required, typing.NotRequired):
        return split_union(arguments[0], owner)
    return [types.NoneType if annotation is None else annotation]


def list_literals(annotation, owner):
    members = [each for each in split_union(annotation, owner) if typing.get_origin(each) is typing.Literal]
    return [f"takes {value!r}" for each in members for value in typing.get_args(each)]


def describe_annotation(annotation, owner):
    yield from list_literals(annotation, owner)
    for member in split_union(annotation, owner):
        member = typing.get_origin(member) or member
        member = getattr(member, "__pydantic_generic_metadata__", {}).get("origin") or member
        if member in (typing.Any, object, inspect.Parameter.empty) or isinstance(member, typing.TypeVar):
            yield "takes anything"
        elif is_exported(member):
            yield f"takes {member.__name__}"
        elif member in KINDS:
            yield from (f"takes {kind.__name__}" for kind in ((int, float) if member is float else [member]))
        else:  # an abstract type, such as Sequence
            concrete = [*CONTAINERS, types.FunctionType, Path]
            yield from (f"takes {kind.__name__}" for kind in concrete if attempt(issubclass, kind, member))


def describe_arguments(subject, function, *, skip=0):
    for position, each in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        annotation = resolve(each.annotation, function)
        if typing.get_origin(annotation) is typing.Unpack:
            [options] = typing.get_args(annotation)
            options = typing.get_origin(options) or options
            for key, hint in options.__annotations__.items():
                required = ["required"] * (key in options.__required_keys__)
                yield f"{subject}({key})", ["by name", *required, *describe_annotation(hint, options)]
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{subject}({'*' if each.kind is each.VAR_POSITIONAL else '**'})", []
        elif not each.name.startswith("_"):
            facts = ["by name"] * (each.kind is not each.POSITIONAL_ONLY)
            facts += [f"position {position}"] * (each.kind is not each.KEYWORD_ONLY)
            facts += ["required"] if each.default is each.empty else describe_default(each.default)
            yield f"{subject}({each.name})", [*facts, *describe_annotation(annotation, function)]


def describe_function(subject, function, *, skip=0):
    yield subject, ["async def" if inspect.iscoroutinefunction(function) else "def"]
    yield from describe_arguments(subject, inspect.unwrap(function), skip=skip)


def build_example(cls):
    """Arguments from which `cls` can be built, or else as near as the forms get."""
    arguments = dict(NEEDED.get(cls.__name__, {}))
    for name in [name for name, field in cls.model_fields.items() if field.is_required()]:
        for value in [*FORMS.values(), "stop"]:
            try:
                cls(**arguments | {name: value})
            except pydantic.ValidationError as error:
                if any(each["loc"][:1] in [(name,), ()] for each in error.errors()):
                    continue
            except Exception:
                continue
            arguments[name] = value
            break
    return arguments


def describe_fields(subject, cls):
    example = build_example(cls)
    for name, field in cls.model_fields.items():

        def build(value, name=name):
            return attempt(cls, **example | {name: value})

        facts = ["by name"] + ["position 0"] * (hasattr(cls, "_first_field") and cls._first_field() == name)
        facts += (
            ["required"]
            if field.is_required()
            else describe_default(attempt(field.get_default, call_default_factory=True))
        )
        facts += describe_annotation(field.annotation, cls)
        if build(object()) is not None:
            facts.append("accepts anything")
        else:
            facts += [f"accepts {form}" for form, value in FORMS.items() if build(value) is not None]
        facts += [f"accepts {value!r}" for value in FORMS_BY_FIELD.get(name, ()) if build(value) is not None]
        for duration in DURATIONS:
            if type(seconds := getattr(build(duration), name, None)) in (int, float):
                facts.append(f"reads {show(duration) or 'a timedelta'} as {show(seconds)}")
        yield f"{subject}({name})", facts


def describe_class(subject, cls, reached):
    """A class with all that it inherits. Adds to `reached` the classes that its members give."""
    is_model, is_protocol = issubclass(cls, pydantic.BaseModel), typing.Protocol in cls.__bases__
    bases = [base for base in cls.__mro__ if base not in (object, typing.Generic, typing.Protocol, pydantic.BaseModel)]
    known = [base for base in bases[1:] if is_exported(base) or base.__module__ in ("builtins", "collections.abc")]
    yield subject, ["class", *(f"is a {base.__name__}" for base in known)]
    if is_model:
        yield from describe_fields(subject, cls)
    elif is_exported(cls) and not (is_protocol or cls.__name__ in HANDED_OUT or issubclass(cls, Event)):
        constructor = cls.__new__ if issubclass(cls, tuple) else cls.__init__
        if inspect.isfunction(constructor):
            constructor.__module__ = constructor.__module__ if constructor.__module__ in sys.modules else cls.__module__
            yield from describe_arguments(subject, constructor, skip=1)

    members = {key: None for base in bases if base is not tuple for key in vars(base) if OPERATORS.fullmatch(key)}
    annotations = {}
    for base in filter(is_ours, reversed(bases)):
        assigned = r"\bself\.([a-z]\w*)(?=(?:, self\.\w+)*(?::[^=\n]+)? = )"
        members |= dict.fromkeys(re.findall(assigned, attempt(inspect.getsource, base) or ""))
        annotations |= {key: (hint, base) for key, hint in inspect.get_annotations(base).items()}
        members |= {key: value for key, value in vars(base).items() if not key.startswith("_")}
    for key in members | annotations:
        if key.startswith("_") and not OPERATORS.fullmatch(key):
            continue
        if is_model and (key in cls.model_fields or (key in dir(pydantic.BaseModel) and not key.startswith("_"))):
            continue
        value = members.get(key)
        function = getattr(value, "__func__", value)
        must_define = is_protocol or key in getattr(cls, "__abstractmethods__", ())
        yield f"{subject}.{key}", ["required"] * must_define
        if inspect.isfunction(function):
            yield from describe_function(f"{subject}.{key}", function, skip=not isinstance(value, staticmethod))
        if inspect.isfunction(getter := getattr(value, "fget", function)):
            annotations[key] = getter.__annotations__.get("return"), getter
        if key in annotations:
            hint, owner = annotations[key]
            yield f"{subject}.{key}", list_literals(hint, owner)
            for word in re.findall(r"\b[A-Z]\w+", getattr(hint, "__forward_arg__", str(hint))):
                reached.append(resolve(word, owner))


def describe_python():
    reached, seen = [], {ALL_NAMES[name] for name in OPAQUE}
    for subject, thing in EXPORTS.items():
        yield subject, []
        if inspect.isclass(thing):
            yield from describe_class(subject, thing, reached)
        elif inspect.isfunction(thing):
            yield from describe_function(subject, thing)
    for thing in reached:  # it grows meanwhile
        if inspect.isclass(thing) and is_ours(thing) and not is_exported(thing) and thing not in seen:
            seen.add(thing)
            yield from describe_class(f"unexported.{thing.__name__}", thing, reached)


def describe_command(command, subject):
    yield subject, []
    function = inspect.unwrap(command.callback)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        facts = ["required"] if each.required else describe_default(each.default) if each.default is not None else []
        facts += ["repeats"] * (each.multiple or each.nargs == -1)
        if getattr(each, "is_flag", False):
            facts.append("flag")
        else:
            facts += list_literals(function.__annotations__.get(each.name), function) or ["takes str"]
        for name in [f"argument {arguments.index(each)}"] if each in arguments else each.opts + each.secondary_opts:
            yield f"{subject}({name})", facts
    for word, inner in getattr(command, "commands", {}).items():
        yield from describe_command(inner, f"{subject} {word}")


def find_mappings(schema, kind=""):
    """Each (`type`, schema) of a mapping that a schema allows."""
    if "additionalProperties" in schema and "properties" in schema:
        yield kind, schema
        return
    for inner in [*schema.get("anyOf", ()), *schema.get("allOf", ()), schema.get("else")]:
        yield from find_mappings(inner, kind) if inner else ()
    if "then" in schema:
        kind = schema["if"].get("properties", {}).get("type", {}).get("const", kind)
        yield from find_mappings(schema["then"], kind)


def describe_keys(subject, schema, keys=None):
    yield subject, []
    for key in keys or schema["properties"].keys() - {"type"}:
        yield f"{subject}({key})", ["required"] * (key in schema.get("required", ()))


def describe_yaml():
    schema = json.loads(subprocess.check_output([sys.executable, "-m", "loopwright", "schema"]))
    agents = dict(find_mappings(schema["definitions"]["BaseAgent"]))
    kind, top = next(find_mappings(schema))
    yield from describe_keys("yaml top", top, top["properties"].keys() - agents[kind]["properties"].keys())
    for family, definition in schema["definitions"].items():
        for kind, mapping in find_mappings(definition):
            if family == "BaseAgent" or agents.get(kind) != mapping:
                kind = kind or " ".join(f"with {key}" for key in mapping.get("required", ()) if family == "tool")
                yield from describe_keys(f"yaml {family} {kind}".strip(), mapping)


def describe_body(subject, model):
    for key in model.get("properties", ()):
        yield f"{subject}(body {key})", ["required"] * (key in model.get("required", ()))


def describe_routes():
    with tempfile.TemporaryDirectory() as folder, SqliteStore(Path(folder, "runs.db")) as store:
        api = create_app([loopwright.FunctionAgent(str, name="any")], store=store, token="t" * 16).openapi()

    def find_models(part):
        return [api["components"]["schemas"][name] for name in re.findall(r'/schemas/([^"]+)', json.dumps(part))]

    for path, methods in api["paths"].items():
        for method, route in methods.items():
            subject = f"route {method.upper()} {path}"
            replies = find_models([reply for status, reply in route["responses"].items() if status.startswith("2")])
            yield subject, [f"gives {key}" for model in replies for key in model.get("properties", ())]
            for each in route.get("parameters", ()):
                yield f"{subject}({each['in']} {each['name']})", ["required"] * each["required"]
            for body in route.get("requestBody", {}).get("content", {}).values():
                for model in find_models(body) or [body["schema"]]:  # a route that reads its own body has it inline
                    yield from describe_body(subject, model)


def describe_environment():
    """Models are only made here, never called."""

    def given(variables, function, *arguments):
        with mock.patch.dict(os.environ, variables):
            return attempt(function, *arguments)

    for provider in PROVIDERS:
        key, url = f"{provider.upper()}_API_KEY", f"{provider.upper()}_BASE_URL"
        good = {key: "key", url: "http://127.0.0.1:9/v1"}
        if given(good, resolve_model, f"{provider}:x"):
            yield f"provider {provider}", []
            for name in good:  # a variable is read if a bad value in it is refused
                if not given(good | {name: "bad\nvalue"}, resolve_model, f"{provider}:x"):
                    yield f"variable {name}", [f"configures {provider}"]
            if given(good | {"LOOPWRIGHT_MODEL": f"{provider}:x"}, resolve_model, None):
                yield "variable LOOPWRIGHT_MODEL", ["names the default model"]
    for name in ("BRAVE_API_KEY", "SEARXNG_BASE_URL"):
        if given({name: "http://127.0.0.1:9"}, WebSearch.available):
            yield f"variable {name}", ["configures web search"]
    for file in Path(loopwright.__file__).parent.rglob("*.py"):  # the others act too deep inside to probe
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(name := node.value, str) and VARIABLE.fullmatch(name):
                yield from [] if name in INTERNAL_VARIABLES else [(f"variable {name}", [])]


def main():
    for name in [name for name in os.environ if re.search("_API_KEY$|_BASE_URL$|^LOOPWRIGHT_", name)]:
        del os.environ[name]
    command = describe_command(typer.main.get_command(_app("")), "command loopwright")
    api = collections.defaultdict(set)
    for part in (describe_python(), command, describe_yaml(), describe_routes(), describe_environment()):
        for subject, facts in part:
            api[subject].update(facts)
    print("# The public API. `make api` remakes this file.")
    for subject, facts in sorted(api.items()):
        print(f"{subject}: {' | '.join(sorted(facts))}".removesuffix(": "))


if __name__ == "__main__":
    main()
