"""The tags for pandas' values. Each is taken apart into numpy arrays and plain values, by pandas' public API."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from datetime import timezone
from typing import Any
from zoneinfo import ZoneInfo

from pydantic_core import TzInfo

from loopwright.store.codec.packer import Packer, Refusal, Split, attribute, item

JOINS: dict[str, Callable[..., Any]] = {}
_SPLITS: dict[str, Split] = {}
"""By the name of a class in `pandas`, `pandas.arrays` or `pandas.api.typing`."""
_NULLABLE = {"i": "IntegerArray", "u": "IntegerArray", "f": "FloatingArray", "b": "BooleanArray"}

Parts = Callable[[Any], dict[str, Any]]
"""Gives a value's parts, under the names that an error shows."""


def _pandas() -> Any:
    return importlib.import_module("pandas")


@functools.cache
def splitter(kind: type) -> Split | None:
    """How to split a value of one of pandas' types."""
    pandas = _pandas()
    homes = pandas, pandas.arrays, importlib.import_module("pandas.api.typing")
    return _SPLITS.get(kind.__name__) if any(vars(home).get(kind.__name__) is kind for home in homes) else None


def _register(tag: str, classes: str, parts: Parts, join: Callable[..., Any]) -> None:
    """`join` is given the module `pandas`, and then the parts."""

    def split(value: Any, packer: Packer) -> list[Any]:
        return [f"pandas.{tag}", *(packer.pack(part, attribute, name) for name, part in parts(value).items())]

    _SPLITS.update(dict.fromkeys(classes.split(), split))
    JOINS[f"pandas.{tag}"] = lambda *parts: join(_pandas(), *parts)


def _values(holder: Any) -> Any:
    """The values of a series or an index: a numpy array, or one of pandas' own."""
    is_numpy = type(holder.dtype).__module__.partition(".")[0] == "numpy"
    return holder.to_numpy().view() if is_numpy else holder.array.view()  # a view is not taken for a shared object


def _series(pandas: Any, values: Any, **options: Any) -> Any:
    return pandas.Series(values, dtype=values.dtype, copy=False, **options)  # else text in objects would become `str`


def _about(table: Any, packer: Packer) -> list[Any]:
    attrs = packer.pack(dict(table.attrs), attribute, "attrs")
    return [packer.pack(table.index, attribute, "index"), attrs, table.flags.allows_duplicate_labels]


def _labelled(table: Any, index: Any, attrs: dict[Any, Any], allows_duplicates: bool) -> Any:
    table.index, table.attrs, table.flags.allows_duplicate_labels = index, attrs, allows_duplicates
    return table


def _split_frame(frame: Any, packer: Packer) -> list[Any]:
    columns = [packer.pack(_values(column), item, name) for name, column in frame.items()]
    names = packer.pack(frame.columns, attribute, "columns")
    return ["pandas.frame", list(frame.shape), names, columns, *_about(frame, packer)]


def _join_frame(shape: list[int], names: Any, columns: list[Any], *about: Any) -> Any:
    pandas = _pandas()
    numbered = {number: _series(pandas, values) for number, values in enumerate(columns)}
    frame = pandas.DataFrame(numbered, index=pandas.RangeIndex(shape[0]))
    frame.columns = names
    return _labelled(frame, *about)


def _split_series(series: Any, packer: Packer) -> list[Any]:
    name = packer.pack(series.name, attribute, "name")
    return ["pandas.series", list(series.shape), name, packer.pack(_values(series)), *_about(series, packer)]


_SPLITS |= {"DataFrame": _split_frame, "Series": _split_series}
JOINS["pandas.frame"] = _join_frame
JOINS["pandas.series"] = lambda _, name, values, *about: _labelled(_series(_pandas(), values, name=name), *about)


def _frequency(index: Any) -> str | None:
    if index.dtype.kind not in "Mm" or (frequency := getattr(index, "freq", None)) is None:
        return None
    try:
        if _pandas().tseries.frequencies.to_offset(frequency.freqstr) == frequency:
            return str(frequency.freqstr)
    except ValueError:
        pass
    raise Refusal(f"an index with the frequency {frequency!r}, which has no name", "Set its `freq` to None.")


def _join_index(pandas: Any, values: Any, name: Any, frequency: str | None) -> Any:
    index = pandas.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    return index if frequency is None else type(index)(index, freq=frequency)


_register(
    "index",
    "Index DatetimeIndex TimedeltaIndex PeriodIndex CategoricalIndex IntervalIndex",
    lambda index: {"values": _values(index), "name": index.name, "freq": _frequency(index)},
    _join_index,
)
_register(
    "rangeindex",
    "RangeIndex",
    lambda index: {"start": index.start, "stop": index.stop, "step": index.step, "name": index.name},
    lambda pandas, start, stop, step, name: pandas.RangeIndex(start, stop, step, name=name),
)
_register(
    "multiindex",
    "MultiIndex",
    lambda index: {"levels": [*index.levels], "codes": [each.view() for each in index.codes], "names": [*index.names]},
    # Verifying would change the codes of a level that holds NaN.
    lambda pandas, levels, codes, names: pandas.MultiIndex(levels, codes, names=names, verify_integrity=False),
)


def _zone(zone: Any) -> Any:
    """A storable zone. pandas 2 makes those of pytz, which are stored by name."""
    if zone is None or type(zone) in (timezone, ZoneInfo, TzInfo):
        return zone
    if type(zone).__module__.startswith("pytz") and zone.zone:
        return zone.zone
    raise Refusal(f"times in the zone {zone!r}", "Convert them with tz_convert(ZoneInfo(key)).")


def _in_zone(times: Any, zone: Any) -> Any:
    if zone is None:
        return times
    zone = importlib.import_module("pytz").timezone(zone) if isinstance(zone, str) else zone
    return times.tz_localize("UTC").tz_convert(zone)


def _instants(times: Any) -> dict[str, Any]:
    return {"values": (times if times.tz is None else times.tz_convert(None)).to_numpy(), "tz": _zone(times.tz)}


_register("timestamp", "Timestamp", _instants, lambda pandas, utc, zone: _in_zone(pandas.Timestamp(utc), zone))
_register("datetimes", "DatetimeArray", _instants, lambda pandas, utc, zone: _in_zone(pandas.array(utc), zone))
_register(
    "timedelta", "Timedelta", lambda span: {"value": span.to_numpy()}, lambda pandas, span: pandas.Timedelta(span)
)
_register("nat", "NaTType", lambda _: {}, lambda pandas: pandas.NaT)
_register("na", "NAType", lambda _: {}, lambda pandas: pandas.NA)
_register(
    "period",
    "Period",
    lambda period: {"ordinal": period.ordinal, "freq": period.freqstr},
    lambda pandas, ordinal, frequency: pandas.Period(ordinal=ordinal, freq=frequency),
)
_register(
    "periods",
    "PeriodArray",
    lambda periods: {"ordinals": periods.asi8.view(), "dtype": str(periods.dtype)},
    lambda pandas, ordinals, dtype: pandas.arrays.PeriodArray(ordinals, dtype=pandas.PeriodDtype(dtype)),
)


def _ends(interval: Any) -> dict[str, Any]:
    return {"left": interval.left, "right": interval.right, "closed": interval.closed}


_register("interval", "Interval", _ends, lambda pandas, *ends: pandas.Interval(*ends))
_register("intervals", "IntervalArray", _ends, lambda pandas, *ends: pandas.arrays.IntervalArray.from_arrays(*ends))
_register(
    "categorical",
    "Categorical",
    lambda values: {"codes": values.codes, "categories": values.categories, "ordered": values.ordered},
    lambda pandas, *parts: pandas.Categorical.from_codes(*parts),
)
_register(
    "nullable",
    "IntegerArray FloatingArray BooleanArray",
    lambda values: {"values": values.to_numpy(values.dtype.numpy_dtype, na_value=0).view(), "mask": values.isna()},
    lambda pandas, values, mask: getattr(pandas.arrays, _NULLABLE[values.dtype.kind])(values, mask),
)


def _strings(values: Any) -> dict[str, Any]:
    texts = values.to_numpy(object, na_value=None).tolist()
    return {"values": texts, "storage": values.dtype.storage, "na_value": values.dtype.na_value}


def _join_strings(pandas: Any, texts: list[str | None], storage: str, missing: Any) -> Any:
    dtype = pandas.StringDtype(storage) if missing is pandas.NA else pandas.StringDtype(storage, na_value=missing)
    return pandas.array(texts, dtype=dtype)


_register("strings", "StringArray ArrowStringArray", _strings, _join_strings)


def _arrow_stream(values: Any) -> dict[str, Any]:
    arrow = importlib.import_module("pyarrow")
    table, sink = arrow.table({"": values.__arrow_array__()}), arrow.BufferOutputStream()
    with arrow.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    if arrow.ipc.open_stream(data := sink.getvalue().to_pybytes()).schema != table.schema:
        raise Refusal(f"a column of type {values.dtype}, which Arrow cannot read back", "Convert it with astype().")
    return {"values": data}


def _join_arrow(pandas: Any, data: bytes) -> Any:
    return pandas.arrays.ArrowExtensionArray(importlib.import_module("pyarrow").ipc.open_stream(data).read_all()[0])


_register("arrow", "ArrowExtensionArray", _arrow_stream, _join_arrow)


def _refuse_sparse(values: Any, packer: Packer) -> list[Any]:
    raise Refusal("a sparse pandas column", "Convert it with .sparse.to_dense().")


_SPLITS["SparseArray"] = _refuse_sparse
