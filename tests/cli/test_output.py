import csv
import json
import random

import pytest

from loopwright.declarative.data.read import read_data
from tests.support.command import wait_until, write

STEPS = """
    import asyncio, dataclasses, datetime, decimal, os
    from pathlib import Path

    async def square(n):
        '''Fails or waits while a file says so.'''
        if Path(f"fail{n}").exists():
            raise ValueError("not yet")
        while Path(f"hold{n}").exists():
            Path("waiting").touch()
            await asyncio.sleep(0.01)
        with open("calls.txt", "a") as calls:
            calls.write(f"{n}\\n")
        return {"n": n, "square": n * n, **({"late": "a\\nb"} if n == 7 else {})}

    async def running_total(n, ctx):
        await square(n)
        ctx.state["total"] = ctx.state.get("total", 0) + n
        return {"total": ctx.state["total"]}

    async def same(value):
        return value

    async def until_three(n, ctx):
        if n == 3:
            ctx.exit_loop()
        return n

    async def doubled(batch):
        return [{"twice": 2 * n} for n in batch]

    @dataclasses.dataclass
    class Invoice:
        due: datetime.date
        total: decimal.Decimal
        lines: list
        paid: bool
        note: None = None

    async def invoice(n):
        return Invoice(datetime.date(2026, 1, n), decimal.Decimal("-1.50"), [n], False)

    async def circle(n):
        return object()
"""
KINDS = {"map": "type: map, concurrency: 3", "loop": "type: loop, over: input, checkpoint_interval: 2"}


@pytest.fixture
def flow(folder):
    def make(step, items, kind="map", more=""):
        text = f"{{name: work, {KINDS[kind]}, body: 'rows.py:{step}', {more} input: {json.dumps(items)}}}"
        return str(write(folder, {"w.yaml": text, "rows.py": STEPS}))

    return make


def rows_in(name):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, strict=True) if name.endswith("csv") else map(json.loads, file))


def column(name, key):
    return [int(row[key]) for row in rows_in(name)]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), [("map", "rows.csv"), ("loop", "rows.jsonl")])
def test_each_row_is_there_once_across_a_kill_and_a_retry(loopwright, spawn, folder, flow, kind, name):
    write(folder, {"fail2": "", "hold6": ""})
    file = flow("square", list(range(10)), kind, "continue_on_error: true,")
    child = spawn("run", file, "--output", name, "--run-id", "r")
    before = [0, 1, 3, 4, 5] + [7, 8, 9] * (kind == "map")
    lines = len(before) + name.endswith("csv") * (1 + (7 in before))
    wait_until(lambda: (folder / "waiting").exists() and (folder / name).read_bytes().count(b"\n") == lines)
    child.kill()
    child.communicate()
    assert sorted(column(name, "n")) == before
    (folder / "hold6").unlink()
    with open(name, "a") as torn:
        torn.write("6,6,3" if name.endswith("csv") else '{"_index": 6, "n')
    assert loopwright("resume", "r").code == 0
    assert column(name, "n") == [0, 1, *range(3, 10)]
    (folder / "fail2").unlink()
    assert loopwright("resume", "r", "--retry-failed").code == 0
    assert column(name, "square") == [n * n for n in range(10)]
    assert column(name, "_index") == list(range(10))
    assert rows_in(name)[7]["late"] == "a\nb"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_a_file_cut_at_any_byte_is_made_whole_with_no_step_run_again(loopwright, folder, flow, calls, name):
    assert loopwright("run", flow("square", list(range(9)), "loop"), "--output", name, "--run-id", "r").code == 0
    whole = (folder / name).read_bytes()
    for length in [0, 1, whole.index(b"b") - 1, whole.index(b"b"), *random.Random(1).sample(range(len(whole)), 8)]:
        (folder / name).write_bytes(whole[:length])
        assert loopwright("resume", "r").code == 0
        assert (folder / name).read_bytes() == whole
    assert len(calls()) == 9


def test_rows_that_a_retry_changes_are_replaced(loopwright, folder, flow):
    write(folder, {"fail2": ""})
    file = flow("running_total", [1, 2, 3, 4], "loop", "continue_on_error: true,")
    loopwright("run", file, "--output", "rows.csv", "--run-id", "r")
    assert column("rows.csv", "total") == [1, 4, 8]
    (folder / "fail2").unlink()
    loopwright("resume", "r", "--retry-failed")
    assert column("rows.csv", "total") == [1, 3, 6, 10]


def test_a_resume_that_fails_again_keeps_the_rows_and_adds_to_the_same_file(loopwright, folder, flow):
    write(folder, {"fail2": "", "fail4": ""})
    assert loopwright("run", flow("square", list(range(6)), "loop"), "-o", "rows.csv", "--run-id", "r").code == 1
    (folder / "fail2").unlink()
    with open("rows.csv", encoding="utf-8-sig") as reader:
        assert reader.read().split() == ["_index,n,square", "0,0,0", "1,1,1"]
        assert loopwright("resume", "r").code == 1
        assert reader.read().split() == ["2,2,4", "3,3,9"]


def test_waking_fills_the_file_and_a_fork_has_its_own(loopwright, folder):
    text = "{name: w, type: map, input: [1, 2], body: {type: wait, signal: 'go-${input}'}}"
    write(folder, {"w.yaml": text})
    assert loopwright("run", "w.yaml", "--output", "rows.jsonl", "--run-id", "r").code == 4
    for number, rows in [(2, ["b"]), (1, ["a", "b"])]:
        loopwright("signal", "r", f"go-{number}", rows[0])
        assert loopwright("resume", "--due").code == 0
        assert [row["output"] for row in rows_in("rows.jsonl")] == rows
    assert loopwright("fork", "r", "--at", "w/1", "--output", "fork.jsonl").code == 4
    assert loopwright("fork", "r", "--at", "w/1").code == 4
    assert (len(rows_in("rows.jsonl")), rows_in("fork.jsonl")) == (2, [{"_index": 0, "output": "a"}])


def test_text_stays_text(loopwright, folder, flow):
    formulas = ["=1+1", "+1+1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =HYPERLINK(0)", "\uff1d1"]
    plain = ['say "hi", then\r\ngo', "naïve 日本語", "007", "a=b", "-1.5", "x" * 100_000]
    file = flow("same", [{"=key": text} for text in formulas + plain])
    assert loopwright("run", file, "--output", "rows.csv", "--no-store").code == 0
    assert [row["'=key"] for row in rows_in("rows.csv")] == [f"'{text}" for text in formulas] + plain
    assert (folder / "rows.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert loopwright("run", file, "--output", "rows.jsonl").code == 0
    assert [row["=key"] for row in rows_in("rows.jsonl")] == formulas + plain


def test_text_is_quoted_and_a_code_that_a_spreadsheet_would_change_is_pointed_out(loopwright, folder, flow):
    row = {"a b": " x;=1+1 ", "n": 7, "text": "7", "day": "2026-01-05", "empty": "", "none": None}
    assert "warning" not in loopwright("run", flow("same", [row]), "-o", "rows.csv").err
    assert (folder / "rows.csv").read_text("utf-8-sig").splitlines() == [
        '_index,"a b",n,text,day,empty,none',
        '0," x;=1+1 ",7,"7","2026-01-05","",',
    ]
    assert read_data(folder / "rows.csv")[0]["a b"] == row["a b"]
    for code in ["007", "1-2", "12E3", "4" * 16]:
        ran = loopwright("run", flow("same", [{"id": "a"}, {"id": code}]), "-o", "rows.csv")
        assert (ran.code, rows_in("rows.csv")[1]["id"]) == (0, code)
        assert f"rows.csv: id has text such as '{code}'" in ran.err
    assert "warning" not in loopwright("run", "w.yaml", "-o", "rows.jsonl").err


def test_values_become_cells_that_the_reader_takes(loopwright, folder, flow):
    loopwright("run", flow("invoice", [5]), "--output", "rows.csv")
    assert rows_in("rows.csv") == [
        {"_index": "0", "due": "2026-01-05", "total": "-1.50", "lines": "[5]", "paid": "false", "note": ""}
    ]
    assert read_data(folder / "rows.csv")[0]["total"] == -1.5
    loopwright("run", flow("same", [{"_index": "mine"}, 3]), "--output", "rows.csv")
    assert [list(row.values()) for row in rows_in("rows.csv")] == [["0", "mine", ""], ["1", "", "3"]]


def test_a_batch_gives_a_row_for_each_element_and_an_exit_keeps_its_row(loopwright, flow):
    loopwright("run", flow("doubled", [1, 2, 3], "loop", "batch_size: 2,"), "--output", "rows.csv")
    assert (column("rows.csv", "twice"), column("rows.csv", "_index")) == ([2, 4, 6], [0, 0, 1])
    loopwright("run", flow("until_three", [1, 2, 3, 4], "loop"), "--output", "rows.csv")
    assert column("rows.csv", "output") == [1, 2, 3]


def test_the_last_outermost_map_gives_the_rows(loopwright, folder):
    inner = "{type: map, body: 'steps.py:add'}"
    steps = f"[{{name: a, type: map, body: {inner}}}, {{name: b, type: map, body: {inner}}}, 'steps.py:same']"
    write(folder, {"w.yaml": f"{{type: sequential, input: [[1], [5]], steps: {steps}}}"})
    assert "Writing the results of b to rows.csv" in loopwright("run", "w.yaml", "--output", "rows.csv").err
    assert [row["output"] for row in rows_in("rows.csv")] == ["[3]", "[7]"]


def test_the_chosen_case_of_a_branch_gives_the_rows(loopwright, folder):
    cases = "1: {name: a, type: map, body: 'steps.py:add'}, 2: {name: b, type: map, body: 'steps.py:same'}"
    write(folder, {"w.yaml": f"{{type: branch, select: len(input), cases: {{{cases}}}, default: 'steps.py:same'}}"})
    for items, code, outputs in [("[1]", 0, [2]), ("[1, 5]", 0, [1, 5]), ("[]", 1, [])]:
        ran = loopwright("run", "w.yaml", "--input-json", items, "--output", "rows.csv")
        assert (ran.code, column("rows.csv", "output"), "incomplete:" in ran.err) == (code, outputs, bool(code))


@pytest.mark.parametrize("kind", KINDS)
def test_the_rows_of_what_failed_do_not_pass_for_those_of_its_fallback(loopwright, folder, flow, kind):
    write(folder, {"fail2": ""})
    other = "fallback: {type: sequential, steps: [{type: map, body: 'rows.py:same'}]},"
    file = flow("square", [1, 2, 3], kind, other)
    for command in [("run", file, "--output", "rows.jsonl", "--run-id", "r"), ("resume", "r")]:
        assert loopwright(*command).code == 0
        assert rows_in("rows.jsonl") == [{"_index": n - 1, "output": n} for n in (1, 2, 3)]
    code, _, err = loopwright("run", flow("square", [1, 2], kind, "fallback: 'rows.py:same',"), "-o", "rows.csv", "-q")
    assert (code, "rows.csv is incomplete" in " ".join(err.split())) == (1, True)


def test_a_woken_run_that_leaves_its_file_incomplete_says_so(loopwright, folder):
    work = "{type: map, body: {type: wait, signal: go, output_mapping: '${1 / output}'}, fallback: 'steps.py:same'}"
    write(folder, {"w.yaml": work})
    for run_id, value in [("bad", "0"), ("good", "1")]:
        assert loopwright("run", "w.yaml", "--input-json", "[1]", "-o", f"{run_id}.csv", "--run-id", run_id).code == 4
        loopwright("signal", run_id, "go", value)
    code, out, _ = loopwright("resume", "--due", "--quiet")
    assert (code, "bad.csv is incomplete" in out, "good" in out) == (1, True, False)


def test_the_input_file_is_never_replaced(loopwright, folder, flow):
    loopwright("run", flow("same", [{"a": 1}]), "-o", "rows.csv")
    before = (folder / "rows.csv").read_bytes()
    code, _, err = loopwright("run", flow("circle", []), "--input-file", "rows.csv", "-o", "./rows.csv", "--no-store")
    assert (code, "would replace the input" in err, (folder / "rows.csv").read_bytes()) == (2, True, before)


def test_a_map_that_is_used_in_two_places_gives_the_rows_of_the_last(loopwright, folder):
    text = """
        from loopwright import MapAgent, ParallelAgent, SequentialAgent
        each = MapAgent(lambda n: n, name="each")
        first = SequentialAgent([lambda _: [7, 8, 9], each], name="first")
        root_agent = ParallelAgent([first, SequentialAgent([each], name="last")])
    """
    write(folder, {"twice.py": text})
    assert loopwright("run", "twice.py", "--input-json", "[1, 2]", "--output", "rows.csv").code == 0
    assert column("rows.csv", "output") == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["w.yaml", "--output", "rows.xlsx"], "ends in .csv or .jsonl"),
        (["w.yaml", "--output", "missing/rows.csv"], "a folder that exists"),
        (["w.yaml", "--output", "mine.csv"], "did not write it. Remove it"),
        (["w.yaml", "--output", "rows.csv", "--compact"], "--compact does not keep"),
        (["w.yaml", "--output", "rows.csv", "--temporal", "127.0.0.1:1"], "--output is for local runs"),
        (["count.yaml", "--output", "rows.csv"], "this workflow has none"),
    ],
)
def test_a_mistake_is_refused_before_any_step(loopwright, folder, flow, calls, arguments, message):
    flow("square", [1])
    write(folder, {"mine.csv": "id\n1\n"})
    code, _, err = loopwright("run", *arguments)
    assert (code, message in " ".join(err.split()), calls()) == (2, True, [])
    assert (folder / "mine.csv").read_text() == "id\n1\n"


def test_a_row_that_cannot_be_written_fails_the_run_and_loses_no_work(loopwright, folder, flow):
    wide = [{f"k{n}": n for n in range(1001)}]
    code, _, err = loopwright(
        "run", flow("same", wide, more="continue_on_error: true,"), "-o", "r.csv", "--run-id", "r"
    )
    assert (code, "use .jsonl" in " ".join(err.split())) == (1, True)
    assert loopwright("resume", "r", "--output", "r.jsonl").code == 0
    assert rows_in("r.jsonl") == [{"_index": 0, **wide[0]}]
    code, _, err = loopwright("run", flow("circle", [1]), "--output", "r.csv", "--no-store")
    assert (code, "cannot write" in err) == (1, True)
