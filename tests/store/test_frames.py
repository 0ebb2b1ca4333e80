"""Values of pandas and polars come back equal and with their types, or are refused with the cause."""

import gzip
import io
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from importlib.resources import files

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pytest
from dateutil import tz
from sklearn import datasets

from loopwright import FunctionAgent, LoopAgent, UnstorableValue
from loopwright.core.values.copying import copy_value, same
from loopwright.core.values.fingerprint import fingerprint
from loopwright.guards import MaxIterations
from loopwright.store import SqliteStore
from loopwright.store.codec import plain

NIGHT = pd.date_range("2024-10-27 00:30", periods=4, freq="h", tz="Europe/Berlin", name="when")
"""It has 2:30 twice."""


def titanic_csv():
    """OpenML's list of the Titanic's passengers, which comes with scikit-learn."""
    file = files("sklearn.datasets") / "tests/data/openml/id_40945/data-v1-dl-16826755.arff.gz"
    head, rows = gzip.decompress(file.read_bytes()).decode().split("@data")
    names = [line.split()[1].strip("'") for line in head.splitlines() if line.startswith("@attribute")]
    return io.StringIO(f"{','.join(names)}\n{rows.strip()}")


def pandas_tables():
    ship = pd.read_csv(titanic_csv(), na_values="?")
    by_age = ship.groupby([pd.cut(ship.age, [0, 18, 60, 99]), "sex"], observed=False)
    columns = {
        "zoned": NIGHT.insert(1, pd.NaT)[:4],
        "offset": NIGHT.tz_convert(timezone(timedelta(hours=5.5))).as_unit("s"),
        "naive": NIGHT.tz_localize(None).as_unit("ns") + pd.Timedelta(1),
        "span": pd.to_timedelta([1, None, 3, 4], unit="ms"),
        "month": pd.PeriodIndex(["2024-01", None, "2024-03", "2024-04"], freq="M"),
        "between": pd.IntervalIndex.from_breaks(pd.date_range("2024", periods=5, tz="UTC"), closed="left"),
        "rank": pd.Categorical(["b", None, "a", "b"], categories=["b", "unused", "a"], ordered=True),
        "big": pd.array([2**64 - 1, None, 0, 1], dtype="UInt64"),
        "flag": pd.array([True, None, False, True]),
        "real": pd.array([0.5, None, -0.0, np.inf], dtype="Float32"),
        "text": pd.array(["a", None, "", "é"], dtype="string"),
        "objects": pd.Series(["a", "b", None, "d"], dtype=object),
        "moments": pd.Series([datetime(2024, 1, day) for day in (1, 2, 3, 4)], dtype=object),
        "nested": [[1, {"a": 1.0}], (True,), Decimal("1.10"), pd.NA],
        "complex": np.array([1j, 2, 3, np.nan], "complex64"),
    }
    typed = pd.DataFrame(columns)
    noted = ship.head(3).set_flags(allows_duplicate_labels=False)
    noted.attrs["source"] = ("OpenML", 40945)
    return {
        "titanic": ship,
        "nullable": ship.convert_dtypes(),
        "grouped": by_age.agg({"fare": ["mean", "count"], "name": "first"}),
        "pivot": ship.pivot_table("fare", "embarked", "pclass", margins=True),
        "described": ship.describe(include="all"),
        "counts": ship.value_counts(["embarked", "boat"], dropna=False),
        "transposed": ship.head().T,
        "filtered": ship[ship.age > 60].iloc[::-2],
        "digits": datasets.load_digits(as_frame=True).frame,
        "noted": noted,
        "typed": typed,
        "no rows": typed.iloc[:0],
        "no columns": typed[[]],
        "empty": pd.DataFrame(),
        "odd names": pd.DataFrame([range(6)], columns=[1, 1.0, True, None, ("a", 1), NIGHT[0]]),
        "hourly": pd.Series(range(4), NIGHT, name=("a", 1)),
        "month ends": pd.Series(1.0, pd.date_range("2024", periods=3, freq="BME")),
        "lags": pd.Series(1, pd.timedelta_range("1D", periods=3)),
        **{f"{name} series": column for name, column in typed.items()},
        **{f"{name} index": typed[["big"]].set_index(column) for name, column in typed.items() if name != "nested"},
    }


def polars_tables():
    ship = pl.read_csv(titanic_csv(), null_values="?", infer_schema_length=None)
    typed = pl.DataFrame(
        [
            pl.Series("zoned", [1, None], pl.Int64).cast(pl.Datetime("ns", "Europe/Berlin")),
            pl.Series("span", [timedelta(1), None], pl.Duration("ms")),
            pl.Series("day", [date(2024, 2, 29), None]),
            pl.Series("time", [time(1, 2), None]),
            pl.Series("price", [Decimal("1.10"), None], pl.Decimal(9, 2)),
            pl.Series("kind", ["b", "a"], pl.Categorical),
            pl.Series("rank", ["b", None], pl.Enum(["b", "unused", "a"])),
            pl.Series("kinds", [["x"], None], pl.List(pl.Categorical)),
            pl.Series("pair", [[1, 2], None], pl.Array(pl.UInt8, 2)),
            pl.Series("nested", [{"a": [{"b": 1.5}]}, None]),
            pl.Series("huge", [2**100, None], pl.Int128),
            pl.Series("raw", [b"\0", None]),
            pl.Series("", [None, None]),
        ]
    )
    return {
        "titanic": ship,
        "grouped": ship.group_by("pclass", maintain_order=True).agg(pl.struct("name", "age")),
        "pieces": pl.concat([ship[5:9], ship[100:102]], rechunk=False),
        "typed": typed,
        "no rows": typed.clear(),
        "no columns": typed.drop(typed.columns),
        "empty": pl.DataFrame(),
        **{f"{column.name} series": column for column in typed},
    }


def tables():
    return {f"pandas {name}": table for name, table in pandas_tables().items()} | {
        f"polars {name}": table for name, table in polars_tables().items()
    }


TABLES = tables()


def require_equal(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, pl.DataFrame | pl.Series):
        is_frame = isinstance(expected, pl.DataFrame)
        (pl.testing.assert_frame_equal if is_frame else pl.testing.assert_series_equal)(
            found, expected, check_exact=True
        )
    else:
        check = pd.testing.assert_frame_equal if expected.ndim == 2 else pd.testing.assert_series_equal
        check(found, expected, check_exact=True, check_index_type=True)
        assert found.attrs == expected.attrs
    assert (found.shape, repr(found)) == (expected.shape, repr(expected))
    assert same(found, expected)


@pytest.fixture(scope="module")
def codec(tmp_path_factory):
    with SqliteStore(tmp_path_factory.mktemp("frames") / "runs.db") as store:
        yield store


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_stored_copied_and_shown(codec, name):
    table = TABLES[name]
    require_equal(codec.decode(text := codec.encode(table)), table)
    require_equal(copy_value(table), table)
    assert isinstance(plain.read(text), list | dict)


@pytest.mark.parametrize(
    "value",
    [
        *NIGHT,
        pd.Timestamp("2024-01-01 00:00:00.000000001"),
        pd.Timestamp("1500-01-01", tz=UTC).as_unit("s"),
        pd.Timedelta(-1),
        pd.Timedelta(days=3).as_unit("s"),
        pd.Period("2024Q1", "Q-MAR"),
        pd.Interval(0, 1.5, "both"),
        pd.NaT,
        pd.NA,
    ],
    ids=repr,
)
def test_a_scalar_comes_back_with_its_unit_and_zone(codec, value):
    found = codec.decode(codec.encode(value))
    assert (type(found), repr(found), fingerprint(found)) == (type(value), repr(value), fingerprint(value))
    assert [getattr(found, name, 0) for name in ("unit", "tz")] == [getattr(value, name, 0) for name in ("unit", "tz")]


class Subclass(pd.DataFrame):
    pass


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (pd.DataFrame({"a": [1, object()]}), r"type object at \['a'\].flat\[1\].*codecs="),
        (pd.DataFrame({"a": pd.arrays.SparseArray([0, 1])}), r"sparse pandas column at \['a'\].*to_dense"),
        (pd.Series(NIGHT.tz_convert(tz.tzoffset("x", 60))), "times in the zone.*tz_convert"),
        (pd.bdate_range("2024", periods=3, freq="C", holidays=["2024-01-02"]), "frequency.*Set its `freq` to None"),
        (pd.date_range("2024", periods=3, freq=pd.DateOffset(months=2)), "frequency.*Set its `freq` to None"),
        (Subclass({"a": [1]}), "Subclass.*codecs="),
        (pl.DataFrame({"a": [object()]}), "column 'a' of Python objects.*Cast"),
        (pl.LazyFrame({"a": [1]}), r"LazyFrame.*collect\(\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_change_is_refused(codec, value, message):
    with pytest.raises(UnstorableValue, match=message):
        codec.encode(value)


@pytest.mark.slow
def test_another_process_imports_the_libraries_only_to_read_and_finds_the_same_digests(path):
    FunctionAgent(lambda _: TABLES, name="make").run_sync(store=path, run_id="r")
    program = f"""
import sys
import threading
from loopwright.core.values.fingerprint import fingerprint
from loopwright.store import SqliteStore
from loopwright.store.codec import plain
with SqliteStore({str(path)!r}) as store:
    plain.read(store.encode((1, b"")))
    assert not {{"pandas", "polars", "numpy"}} & set(sys.modules)
    import polars
    other_numbers = polars.Series(["z", "a", "x", "b"], dtype=polars.Categorical)
    print(*map(fingerprint, store.decode(store.record("r", "make").data)["output"].values()))
"""
    printed = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, check=True).stdout
    assert dict(zip(TABLES, printed.split(), strict=True)) == {name: fingerprint(each) for name, each in TABLES.items()}


@dataclass
class Work:
    table: pd.DataFrame
    column: pd.Series


@pytest.mark.slow
def test_tables_are_loop_state_and_a_change_in_a_cell_is_a_write(location):
    async def step(ship, ctx):
        ctx.state["work"].table.loc[0, "tags"].append(len(ship))
        ctx.state["other"].column.iloc[0].append(len(ship))
        ctx.state["fares"].loc[len(ship), "fare"] = -1.0
        return ship.head(len(ship) - 1)

    def state():
        work, other = (Work(pd.DataFrame({"tags": [[], []]}), pd.Series([[], []])) for _ in range(2))
        return {"work": work, "other": other, "fares": TABLES["pandas titanic"]}

    def loop(limit):
        return LoopAgent(step, guards=[MaxIterations(limit)], checkpoint_interval=2)

    ship, given = TABLES["polars titanic"].head(1300), state()
    loop(3).run_sync(ship, state=given, store=location, run_id="r")
    result = loop(4).resume_sync("r", store=location)
    require_equal(result.output, ship.head(1296))
    require_equal(result.state["fares"], loop(4).run_sync(ship, state=state()).state["fares"])
    assert result.state["work"].table.tags.tolist() == [[1300, 1299, 1298, 1297], []]
    assert result.state["other"].column.tolist() == [[1300, 1299, 1298, 1297], []]
    assert same(given, state())


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_preview_and_plain_reading_show_the_first_rows(store, library):
    FunctionAgent(lambda _: TABLES[f"{library} titanic"], name="load").run_sync(store=store, run_id="r")
    assert "Allen, Miss. Elisabeth Walton" in store.info("r").details["output"]
    [(label, rows)] = plain.read(store.record("r", "load").data, store)["output"].items()
    assert (label, len(rows), rows[0]["age"]) == (f"[a {library} frame of 1,309 rows]", 20, 29)


def test_a_cell_that_cannot_be_copied_is_shared_and_the_others_are_not():
    lock, day = threading.Lock(), pd.Timestamp("2020-01-02").date()
    frame = pd.DataFrame({"held": [[lock], [1]], "day": [day, day]})

    def change(_, ctx):
        ctx.state["frame"]["held"][1].append(2)

    after = FunctionAgent(change).run_sync(state={"frame": frame}).state["frame"]
    assert after["held"].tolist() == [[lock], [1, 2]]
    assert frame["held"].tolist() == [[lock], [1]]
    assert after["day"][0] is day
