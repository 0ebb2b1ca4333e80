"""Print the public API: exported names and their signatures, command flags, YAML keys and routes.

Types are left out, because each version of Python spells them differently.
"""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
import subprocess
import sys
import tempfile
import typing
from pathlib import Path

import pydantic
import typer

import loopwright
from loopwright.cli.app import _app
from loopwright.server import create_app
from loopwright.store import SqliteStore

MODULES = [loopwright] + [
    importlib.import_module(module.name)
    for module in pkgutil.iter_modules(loopwright.__path__, "loopwright.")
    if not module.name.endswith("__main__")
]
EXPORTS = {module: sorted(module.__all__) for module in MODULES if hasattr(module, "__all__")}
EXPORTED = [getattr(module, name) for module, names in EXPORTS.items() for name in names]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("loopwright")


def is_exported(thing):
    return any(thing is each for each in EXPORTED)


def shown(value):
    is_plain = value is None or type(value) in (bool, int, float, str) or (type(value) in (tuple, dict) and not value)
    return repr(value) if is_plain else "..."


def signature(function):
    parts = []
    for name, each in inspect.signature(function).parameters.items():
        if each.kind is each.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        if options := re.fullmatch(r"Unpack\[(\w+)\]", str(each.annotation)):
            parts += ["*"] * ("*" not in parts)
            parts += [f"{key}=..." for key in named(options[1], function).__annotations__]
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            parts.append(str(each.replace(annotation=each.empty)))
        elif name not in ("self", "cls") and not name.startswith("_"):
            parts.append(name if each.default is each.empty else f"{name}={shown(each.default)}")
            parts += ["/"] * (each.kind is each.POSITIONAL_ONLY)
    return f"({re.sub(r'/, (?=.*/)', '', ', '.join(parts))})"


def function_line(name, function):
    return f"{'async ' * inspect.iscoroutinefunction(function)}def {name}{signature(function)}"


def named(name, user):
    """What `name` means in an annotation of `user`. It may have been imported only for type checkers."""
    module = sys.modules[user.__module__]
    if hasattr(module, name):
        return getattr(module, name)
    source = re.search(rf"from (loopwright\S*) import .*\b{name}\b", inspect.getsource(module))
    return getattr(importlib.import_module(source[1]), name) if source else None


def class_lines(name, cls, handed_out):
    """A class, with what it inherits from bases that are not listed. Notes the classes that its members give."""
    listed = [base for base in cls.__mro__[1:] if is_exported(base) or not is_ours(base)]
    own = [base for base in cls.__mro__ if not any(base in each.__mro__ for each in listed)]
    members, annotations = {}, []
    for base in reversed(own):
        source = inspect.getsource(base) if base.__name__[0] != "_" or not issubclass(base, pydantic.BaseModel) else ""
        members |= {key: key for key in re.findall(r"\bself\.([a-z]\w*)(?=(?:, self\.\w+)*(?::[^=\n]+)? = )", source)}
        for key, annotation in inspect.get_annotations(base).items():
            members[key] = key
            annotations.append((key, annotation, base))
        for key, value in vars(base).items():
            if key.startswith("_") or any(is_ours(each) and key in dir(each) for each in listed):
                continue
            value = getattr(value, "__func__", value)
            if inspect.isfunction(value):
                members[key] = function_line(key, value)
            elif isinstance(value, property) or not is_ours(type(value)):
                members[key] = key
            if inspect.isfunction(value := getattr(value, "fget", value)):
                annotations.append((key, value.__annotations__.get("return"), base))
    if issubclass(cls, pydantic.BaseModel):
        for key in members.keys() & cls.model_fields.keys():
            field = cls.model_fields[key]
            members[key] = key if field.is_required() else f"{key} = {shown(field.default)}"
        members = {key: line for key, line in members.items() if key not in ("type", *dir(pydantic.BaseModel))}
    for key, annotation, base in annotations:
        if not key.startswith("_"):
            text = getattr(annotation, "__forward_arg__", str(annotation))
            handed_out += [named(word, base) for word in re.findall(r"\b[A-Z]\w+", text)]

    bases = [base.__name__ for base in listed[:1] if base not in (object, typing.Generic, pydantic.BaseModel)]
    yield f"class {name}" + "".join(f"({base})" for base in bases)
    if issubclass(cls, pydantic.BaseModel):
        if hasattr(cls, "_first_field") and (first := cls._first_field()):
            yield f"    def __init__({first}, ...)"
    elif is_exported(cls) and (dataclasses.is_dataclass(cls) or any("__init__" in vars(base) for base in own)):
        yield f"    {function_line('__init__', cls.__init__)}"
    yield from (f"    {line}" for key, line in sorted(members.items()) if not key.startswith("_"))


def python_lines():
    seen, handed_out = {}, []
    for module, names in EXPORTS.items():
        yield f"\n# {module.__name__}"
        for name in names:
            thing = getattr(module, name)
            if inspect.isclass(thing) and thing.__name__ != name:
                yield f"{name} = {thing.__name__}"
                continue
            if id(thing) in seen:
                yield f"{name} = {seen[id(thing)]}"
            elif inspect.isclass(thing):
                yield from class_lines(name, thing, handed_out)
            else:
                yield function_line(name, thing) if inspect.isfunction(thing) else name
            seen.setdefault(id(thing), f"{module.__name__}.{name}")
    others = {}
    for thing in handed_out:  # it grows meanwhile
        if inspect.isclass(thing) and is_ours(thing) and not is_exported(thing) and thing not in others:
            others[thing] = list(class_lines(thing.__name__, thing, handed_out))
    yield "\n# Not exported, but reached through the above"
    for lines in sorted(others.values()):
        yield from lines


def command_lines(command, name):
    yield " ".join([name, *(each.name.upper() for each in command.params if each.param_type_name == "argument")])
    for option in sorted(command.params, key=lambda each: each.opts):
        if option.param_type_name == "option":
            value = "" if option.is_flag else " VALUE..." if option.multiple else " VALUE"
            default = option.default.as_posix() if isinstance(option.default, Path) else option.default
            note = " (required)" if option.required else f" = {default}" if default not in (None, False) else ""
            yield f"    {', '.join(option.opts + option.secondary_opts)}{value}{note}"
    for word, inner in sorted(getattr(command, "commands", {}).items()):
        yield from command_lines(inner, f"{name} {word}")


def mappings_in(schema, kind=""):
    """Each (`type`, keys) that a schema allows."""
    if "additionalProperties" in schema and "properties" in schema:
        yield kind, {key + "!" * (key in schema.get("required", ())) for key in schema["properties"]} - {"type"}
        return
    for inner in [*schema.get("anyOf", ()), *schema.get("allOf", ()), schema.get("else")]:
        yield from mappings_in(inner, kind) if inner else ()
    if "then" in schema:
        kind = schema["if"].get("properties", {}).get("type", {}).get("const", kind)
        yield from mappings_in(schema["then"], kind)


def yaml_lines():
    schema = json.loads(subprocess.check_output([sys.executable, "-m", "loopwright", "schema"]))
    families = {name: list(mappings_in(each)) for name, each in sorted(schema["definitions"].items())}
    agents = dict(families["BaseAgent"])
    kind, keys = next(mappings_in(schema))
    yield f"at the top: {' '.join(sorted(keys - agents[kind]))}"
    for name, mappings in families.items():
        mappings = [(kind, keys) for kind, keys in mappings if name == "BaseAgent" or agents.get(kind) != keys]
        shared = set.intersection(*(keys for _, keys in mappings))
        yield " ".join([f"{name}:", *sorted(shared)])
        lines = [" ".join([f"    {kind or '(no type)'}:", *sorted(keys - shared)]) for kind, keys in mappings]
        yield from sorted(lines) if len(lines) > 1 else ()


def route_lines():
    with tempfile.TemporaryDirectory() as folder, SqliteStore(Path(folder, "runs.db")) as store:
        api = create_app([loopwright.FunctionAgent(str, name="any")], store=store, token="t" * 16).openapi()
    for path, methods in sorted(api["paths"].items()):
        for method, route in sorted(methods.items()):
            inputs = [f"{each['in']}:{each['name']}" for each in route.get("parameters", ()) if each["in"] != "path"]
            for model in re.findall(r"#/components/schemas/(\w+)", json.dumps(route.get("requestBody"))):
                inputs += [f"body:{key}" for key in api["components"]["schemas"][model]["properties"]]
            yield " ".join([method.upper(), path, *sorted(inputs)])


if __name__ == "__main__":
    print("The public API. `make api` remakes this file.", *python_lines(), sep="\n")
    print("\n# The command", *command_lines(typer.main.get_command(_app("")), "loopwright"), sep="\n")
    print("\n# YAML keys, by family and type. A required one ends in !", *yaml_lines(), sep="\n")
    print("\n# Routes", *route_lines(), sep="\n")
