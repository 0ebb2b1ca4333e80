"""The tags for numpy's arrays and scalars."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from loopwright.store.codec.contents import pack_bytes, unpack_bytes
from loopwright.store.codec.packer import Packer, Refusal, Split, attribute

_CURE = "Convert it with astype() or tolist()."


def splitter(kind: type) -> Split | None:
    """How to split a value of type `kind`, if it is numpy's own."""
    numpy = sys.modules.get("numpy")
    if numpy is None or kind.__module__ != "numpy":
        return None
    if kind is numpy.ndarray:
        return _split_array
    return _split_scalar if issubclass(kind, numpy.generic) else None


def _split_array(array: Any, packer: Packer) -> list[Any]:
    if array.dtype == object:
        items = [packer.pack(item, attribute, f"flat[{index}]") for index, item in enumerate(array.flat)]
        return ["objectarray", list(array.shape), items]
    order = "F" if array.flags.fnc else "C"
    dtype = packer.pack(_description(array.dtype))
    return ["array", dtype, list(array.shape), order, pack_bytes(array.tobytes(order))]


def _split_scalar(scalar: Any, packer: Packer) -> list[Any]:
    import numpy

    array = numpy.asarray(scalar)
    if isinstance(scalar, str | bytes) and len(array[()]) != len(scalar):
        raise Refusal("a numpy string that ends in a null character", "Convert it to str or bytes.")
    return ["scalar", packer.pack(_description(array.dtype)), pack_bytes(array.tobytes())]


def _description(dtype: Any) -> Any:
    from numpy.lib.format import descr_to_dtype, dtype_to_descr

    if not dtype.hasobject and not dtype.metadata and dtype.isbuiltin != 2:  # 2 is another library's type.
        # `longlong` is a type of its own, though described like `int64`.
        description = dtype.byteorder + dtype.char if dtype.char in "qQ" else dtype_to_descr(dtype)
        rebuilt = descr_to_dtype(description)
        if rebuilt == dtype and rebuilt.type is dtype.type:
            return description
    raise Refusal(f"numpy data of dtype {dtype}", _CURE)


def _join_array(description: Any, shape: list[int], order: Any, data: str | bytes) -> Any:
    import numpy
    from numpy.lib.format import descr_to_dtype

    dtype = descr_to_dtype(description)
    if dtype.hasobject:
        raise ValueError("raw bytes cannot hold objects")
    return numpy.ndarray(shape, dtype, unpack_bytes(data), order=order).copy(order)


def _join_objects(shape: list[int], items: list[Any]) -> Any:
    import numpy

    return numpy.fromiter(items, object, len(items)).reshape(shape)


JOINS: dict[str, Callable[..., Any]] = {
    "array": _join_array,
    "objectarray": _join_objects,
    "scalar": lambda description, data: _join_array(description, [], "C", data)[()],
}
