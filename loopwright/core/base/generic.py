"""Type parameters that only type checkers see.

At run time `Result[int]` is `Result`. A real generic pydantic model would make a subclass for each argument, with
another name in YAML, digests and the store.
"""

from typing import TYPE_CHECKING, Any, Generic

__all__ = ["Deps", "Input", "Output", "StaticGeneric"]

if TYPE_CHECKING:
    from typing import Generic as StaticGeneric

    from typing_extensions import TypeVar

    Output = TypeVar("Output", covariant=True, default=Any)
    Deps = TypeVar("Deps", covariant=True, default=Any)
    # Were it contravariant, mypy would take a list of agents with different inputs for a list of `object`.
    Input = TypeVar("Input", covariant=True, default=Any)
else:
    Output = Deps = Input = Any

    class _Subscript:
        """A descriptor, so that it adds no frame: pydantic looks at who subscripts a user's generic model."""

        def __get__(self, instance, cls):
            return super(StaticGeneric, cls).__class_getitem__ if issubclass(cls, Generic) else lambda arguments: cls

    class StaticGeneric:
        """`Generic` to a type checker. At run time it drops its type arguments."""

        __slots__ = ()
        __class_getitem__ = _Subscript()
