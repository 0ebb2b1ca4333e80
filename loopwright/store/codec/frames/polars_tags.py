"""The tags for polars' frames and series, which hold Arrow's stream format as polars writes it."""

from __future__ import annotations

import importlib
import io
from collections.abc import Callable
from typing import Any

from loopwright.store.codec.contents import pack_bytes, unpack_bytes
from loopwright.store.codec.packer import Packer, Refusal, Split


def _polars() -> Any:
    return importlib.import_module("polars")


def splitter(kind: type) -> Split | None:
    """How to split a value of one of polars' types."""
    polars = _polars()
    if kind is polars.LazyFrame:
        raise Refusal("a polars LazyFrame", "Call its collect().")
    return {polars.DataFrame: _split_frame, polars.Series: _split_series}.get(kind)


def _split_frame(frame: Any, packer: Packer) -> list[Any]:
    return ["polars.frame", list(frame.shape), _packed(frame)]


def _split_series(series: Any, packer: Packer) -> list[Any]:
    return ["polars.series", list(series.shape), _packed(series.to_frame())]


def _packed(frame: Any) -> Any:
    polars = _polars()
    cure = "Cast it to another type, or give the store codecs={polars.DataFrame: (dump, load)}."
    for name, dtype in frame.schema.items():
        if dtype == polars.Object:  # polars would write the objects' addresses
            raise Refusal(f"the polars column {name!r} of Python objects", cure)
    try:
        data, emptied = _written(frame), _read(_written(frame.clear()))
    except (Exception, polars.exceptions.PanicException) as error:
        raise Refusal(f"a polars frame that Arrow cannot hold ({error})", cure) from error
    for (name, dtype), rebuilt in zip(frame.schema.items(), emptied.schema.items(), strict=True):
        if (name, dtype) != rebuilt:
            raise Refusal(f"the polars column {name!r} of type {dtype}, which would come back as {rebuilt[1]}", cure)
    return pack_bytes(data)


def _written(frame: Any) -> bytes:
    data: bytes = frame.rechunk().write_ipc_stream(None, compression="uncompressed").getvalue()
    return data


def _read(data: bytes) -> Any:
    return _polars().read_ipc_stream(io.BytesIO(data), use_pyarrow=False)


def _join_frame(shape: list[int], data: str | bytes) -> Any:
    return _read(unpack_bytes(data))


JOINS: dict[str, Callable[..., Any]] = {
    "polars.frame": _join_frame,
    "polars.series": lambda shape, data: _join_frame(shape, data).to_series(),
}
