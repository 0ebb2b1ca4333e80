"""The contents of arrays and tables, independent of memory layout. Their libraries are never imported."""

from __future__ import annotations

import hashlib
import sys
from typing import Any


def contents(value: Any) -> tuple[Any, ...] | None:
    """A type tag followed by the value's components, or None if it is not an array or a table."""
    for library, read in _READERS.items():
        if (module := sys.modules.get(library)) is not None and (parts := read(module, value)) is not None:
            return parts
    return None


def _numpy(numpy: Any, value: Any) -> tuple[Any, ...] | None:
    if not isinstance(value, numpy.ndarray | numpy.generic):
        return None
    name = type(value).__name__
    if (masked := sys.modules.get("numpy.ma")) and isinstance(value, masked.MaskedArray):
        fill = None if value is masked.masked else value.view().fill_value  # reading it would set it
        return name, value.data, masked.getmaskarray(value), numpy.asarray(fill), value.hardmask
    return name, _elements(numpy, numpy.asarray(value)), getattr(value, "__dict__", None)


def _elements(numpy: Any, array: Any) -> Any:
    dtype = array.dtype
    if dtype.names is not None:  # the bytes between fields are uninitialised padding
        return array.shape, [(name, _elements(numpy, array[name])) for name in dtype.names]
    if dtype.hasobject:
        return str(dtype), array.shape, array.tolist()
    if dtype.kind == "c":
        return "complex", _elements(numpy, array.real), _elements(numpy, array.imag)
    array = array.astype(dtype.newbyteorder("="), copy=False)
    if dtype.kind == "f" and dtype.itemsize > 8:  # a long double is padded too
        return str(array.dtype), array.shape, [numpy.format_float_scientific(number) for number in array.flat]
    if dtype.kind == "f" and (is_nan := numpy.isnan(array)).any():  # NaN has many bit patterns
        array = array.copy()
        array[is_nan] = numpy.nan
    return str(array.dtype), array.shape, hashlib.blake2b(array.tobytes()).digest()


def _pandas(pandas: Any, value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, pandas.DataFrame | pandas.Series):
        own = {name: getattr(value, name, None) for name in value._metadata}
        about = type(value).__name__, value.axes, value.attrs, value.flags.allows_duplicate_labels, own
        return *about, [column.array for _, column in value.items()] if value.ndim == 2 else value.array
    if isinstance(value, pandas.MultiIndex):
        return "MultiIndex", [value.get_level_values(level) for level in range(value.nlevels)]
    if isinstance(value, pandas.Index):
        return "Index", value.name, getattr(value, "freqstr", None), value.array
    if isinstance(value, pandas.Categorical):
        return "Categorical", value.categories, value.ordered, value.codes
    if isinstance(value, pandas.arrays.NumpyExtensionArray):
        return "column", str(value.dtype), value.__array__()
    if isinstance(value, pandas.api.extensions.ExtensionArray):
        return "column", str(value.dtype), value.asi8 if hasattr(value, "asi8") else value.tolist()
    return None


def _polars(polars: Any, value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, polars.DataFrame):
        return "polars.DataFrame", value.get_columns()
    if isinstance(value, polars.Series):
        # Python's times have no nanoseconds, and a category's number depends on the process.
        plain = value if "Categorical" in str(value.dtype) else value.to_physical()
        return "polars.Series", value.name, str(value.dtype), plain.to_list()
    return None


def _sparse(sparse: Any, value: Any) -> tuple[Any, ...] | None:
    if not sparse.issparse(value):
        return None
    cells = value.tocoo(copy=True)
    cells.sum_duplicates()  # which sorts them, as reading may do in place
    places = getattr(cells, "coords", None) or (cells.row, cells.col)
    return type(value).__name__, value.shape, [axis.astype("int64") for axis in places], cells.data


def _neighbors(neighbors: Any, value: Any) -> tuple[Any, ...] | None:
    if type(value).__name__ not in ("KDTree", "BallTree") or not type(value).__module__.startswith("sklearn."):
        return None
    state = value.__getstate__()  # its integers follow from its arrays, or count the work of the last query
    return type(value).__name__, [part for part in state if type(part) is not int]


_READERS = {
    "numpy": _numpy,
    "pandas": _pandas,
    "polars": _polars,
    "scipy.sparse": _sparse,
    "sklearn.neighbors": _neighbors,
}
