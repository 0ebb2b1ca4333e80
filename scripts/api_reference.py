"""Build the API reference from the docstrings with pdoc: `python -m scripts.api_reference FOLDER`.

The build fails if pdoc warns, or if an exported name is missing from its module's page.
"""

import importlib
import inspect
import pkgutil
import sys
import types
import typing
import warnings
from pathlib import Path

import pdoc

import loopwright

HARMLESS_WARNINGS = [
    r"Cannot determine where \S+\.fallback is taken from",  # it affects only the link to the source
    r"Error parsing type annotation Iterable\[type\[Event\]\]",  # the field `type` hides the built-in
    r"Error parsing type annotation .+ for \S+\._[a-z]\w*:",  # a private member is not shown
]


def import_public_modules():
    """The package and those of its direct children that export names, with the lazy exports loaded."""
    children = [each.name for each in pkgutil.iter_modules(loopwright.__path__) if each.name != "__main__"]
    modules = [loopwright, *(importlib.import_module(f"loopwright.{name}") for name in children)]
    public = [module for module in modules if hasattr(module, "__all__")]
    for module in public:  # pdoc reads a module's dict, and never calls its `__getattr__`
        vars(module).update({name: getattr(module, name) for name in module.__all__})
    return public


def strip_validators(annotation):
    """`annotation` without the metadata of `Annotated`, at any depth."""
    if isinstance(annotation, str):
        return annotation
    return typing.get_type_hints(types.SimpleNamespace(__annotations__={"it": annotation}), vars(typing))["it"]


def expand_keywords(parameter):
    """The keywords that `**options: Unpack[Options]` stands for, or else the parameter itself."""
    if typing.get_origin(parameter.annotation) is not typing.Unpack:
        return [parameter]
    [options] = typing.get_args(parameter.annotation)
    return [
        inspect.Parameter(name, parameter.KEYWORD_ONLY, annotation=hint, default=...)
        for name, hint in typing.get_type_hints(options).items()
    ]


def tidy(doc, exported):
    """Show what a caller sees: plain types, each keyword, and the members of bases that have no entry of their own."""
    if isinstance(doc, pdoc.doc.Variable):
        doc.annotation = strip_validators(doc.annotation)
    elif isinstance(doc, pdoc.doc.Function):
        parameters = [each for parameter in doc.signature.parameters.values() for each in expand_keywords(parameter)]
        doc.signature = doc.signature.replace(parameters=parameters)
    elif isinstance(doc, pdoc.doc.Class):
        for base in doc.obj.__mro__[1:]:
            if base in exported:
                break
            if base.__module__.startswith("loopwright."):
                inherited = doc.inherited_members.pop((base.__module__, base.__qualname__), [])
                doc.own_members += [member for member in inherited if member.name != "__init__"]
    for member in getattr(doc, "own_members", ()):
        tidy(member, exported)


def find_missing_names(module, folder):
    page = (folder / f"{module.__name__.replace('.', '/')}.html").read_text(encoding="utf-8")
    return [f"{module.__name__}.{name}" for name in module.__all__ if f'<section id="{name}">' not in page]


def main(folder):
    modules = import_public_modules()
    pdoc.render.configure(docformat="markdown", show_source=False, footer_text="Loopwright")
    with warnings.catch_warnings(record=True) as caught:
        for message in HARMLESS_WARNINGS:
            warnings.filterwarnings("ignore", message)
        docs = [pdoc.doc.Module.from_name(module.__name__) for module in modules]  # cached, so pdoc renders these
        exported = {member.obj for doc in docs for member in doc.classes}
        for doc in docs:
            tidy(doc, exported)
        docs[0].docstring += "\n" + "".join(
            f"\n- `{doc.fullname}`: {doc.docstring.splitlines()[0]}" for doc in docs[1:]
        )
        pdoc.pdoc(*(module.__name__ for module in modules), output_directory=folder)
    problems = [str(warning.message) for warning in caught]
    problems += [f"{name} is not on its page" for module in modules for name in find_missing_names(module, folder)]
    if problems:
        sys.exit("\n".join(problems))
    print(f"The API reference is at {folder / 'index.html'}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
