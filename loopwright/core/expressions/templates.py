"""Templates: text, lists and dicts with `${…}` expressions inside."""

from __future__ import annotations

import ast
import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from loopwright.core.base.errors import ExpressionError
from loopwright.core.base.media import joined, text_or_content
from loopwright.core.expressions.evaluate import Expression
from loopwright.core.values.conversion import as_content
from loopwright.core.values.copying import copy_value

Names = Mapping[str, Any]
_OPENING = re.compile(r"\$?\$\{")
_REFERENCE = re.compile(r"(input|output|state|loop)(\.[A-Za-z_]\w*|\[[^\]]+\])+")
_FILE_NAME = re.compile(r".*\.(csv|tsv|txt|md|json|jsonl|ya?ml|xml|html|pdf|png|jpg|py|db|bin|npy|parquet|xlsx|zip)")


@functools.lru_cache(maxsize=4096)
def template_parts(text: str) -> tuple[str | Expression, ...]:
    """The plain texts and the expressions in `text`, in order."""
    parts: list[str | Expression] = []
    position = 0
    while opening := _OPENING.search(text, position):
        parts.append(text[position : opening.start()])
        position = opening.end()
        if opening.group() == "$${":
            parts.append("${")
        else:
            end = _closing_brace(text, position)
            parts.append(Expression(text[position:end]))
            position = end + 1
    return tuple(part for part in (*parts, text[position:]) if part != "")


def _closing_brace(text: str, start: int) -> int:
    """The first `}` that ends a whole expression, so braces inside its strings and dicts are passed over."""
    ends = [match.start() for match in re.compile("}").finditer(text, start)]
    if not ends:
        raise ExpressionError(f"a `${{` is never closed in {text[start - 2 :][:60]!r}. Write `$${{` for the plain text")
    for end in ends[:100]:
        try:
            ast.parse(f"({text[start:end]}\n)", mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
        return end
    return ends[0]


@functools.lru_cache(maxsize=4096)
def expression(source: str) -> Expression:
    """Parse a field that takes an expression, bare or as one whole `${…}`."""
    # Checked first, because `'${output}' == 'done'` is valid Python, and would never be true.
    if "${" not in source:
        return Expression(source)
    parts = template_parts(source.strip())
    if len(parts) == 1 and isinstance(parts[0], Expression):
        return parts[0]
    raise ExpressionError(f"{source!r} mixes `${{…}}` with other text. Write one expression, without `${{…}}`")


def text_reads(text: str, name: str) -> bool:
    """Whether `text`, as a template or as an expression, reads a variable or an attribute called `name`."""
    if name not in unicodedata.normalize("NFKC", text):  # as Python spells names; this spares parsing prose
        return False
    try:
        parts = template_parts(text) if "${" in text else [expression(text)]
    except ExpressionError:
        return "${" in text  # a template in another syntax might, but plain words do not
    return any(isinstance(part, Expression) and name in part.reads for part in parts)


def render(template: Any, names: Names) -> Any:
    """Fill a template in. The result is the caller's own, and the values put into it are never rendered again.

    Text that takes in a `Media` becomes a list of its pieces and the media between them.
    """
    return _each_text(template, lambda text: _render_text(text, names))


def _render_text(text: str, names: Names) -> Any:
    parts = template_parts(text)
    if len(parts) == 1 and isinstance(parts[0], Expression):
        return copy_value(parts[0](names))
    pieces = [[part] if isinstance(part, str) else as_content(part(names)) for part in parts]
    return text_or_content(joined(itertools.chain.from_iterable(pieces)))


def _each_text(template: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(template, str):
        return change(template)
    if isinstance(template, dict):
        return {key: _each_text(value, change) for key, value in template.items()}
    if isinstance(template, list):
        return [_each_text(item, change) for item in template]
    if type(template) is tuple:
        return tuple([_each_text(item, change) for item in template])
    return copy_value(template)


def _checked(template: Any) -> Any:
    """The template as the definition's own plain data."""
    if callable(template):
        raise ValueError("a template is a string, a list or a dict. To compute with a function, make it a step")
    if isinstance(template, str):
        template_parts(template)
        return template
    if isinstance(template, dict):
        if key := next((key for key in template if isinstance(key, str) and "${" in key), None):
            raise ValueError(f"the key {key!r} would not be filled in. Build the dict in one expression: ${{{{k: v}}}}")
        return {key: _checked(value) for key, value in template.items()}
    if isinstance(template, list):
        return [_checked(item) for item in template]
    return tuple(map(_checked, template)) if type(template) is tuple else template


def _checked_mapping(template: Any) -> Any:
    """Other options read `state.x` as an expression. A mapping would pass those very letters on."""
    if isinstance(template, str) and _REFERENCE.fullmatch(template) and not _FILE_NAME.fullmatch(template):
        raise ValueError(
            f"{template!r} would be passed on as plain text: write ${{{template}}}, or for the text ${{{template!r}}}"
        )
    if isinstance(template, dict | list | tuple):
        for value in template.values() if isinstance(template, dict) else template:
            _checked_mapping(value)
    return template


Template = Annotated[Any, AfterValidator(_checked)]
MappingTemplate = Annotated[Template, AfterValidator(_checked_mapping)]
TextTemplate = Annotated[str, AfterValidator(_checked)]
