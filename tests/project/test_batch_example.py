import json
import re
from pathlib import Path

import pytest

from loopwright import RunFailed

HEADER = b"id,country,quantity,unit_price\n"
BAD_LINES = [4, 7, 10, 11]


@pytest.mark.slow
def test_python_form_totals_good_records_and_lists_bad_ones(run_example):
    done = run_example("batch/main.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout == "8 accepted, 4 rejected\nAmericas: 301.24\nAsia: 512.50\nEurope: 178.88\n"
    assert list(map(int, re.findall(r"^line (\d+): ", done.stderr, re.MULTILINE))) == BAD_LINES
    assert "quantity is 'three'" in done.stderr


@pytest.mark.slow
def test_yaml_form_gives_the_same(run_example):
    done = run_example("batch/workflow.yaml", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    cents = {"Europe": 2 * 1999 + 9990 + 5 * 780, "Americas": 25000 + 3 * 1510 + 6 * 99, "Asia": 10 * 325 + 48000}
    assert result["output"] == {"accepted": 8, "rejected": 4, "cents": cents}
    assert [error["input"]["line"] for error in result["errors"]] == BAD_LINES
    assert result["iterations"] == 3


def test_whole_batches_of_bad_records_cost_no_good_one(load_example):
    bad = [b'1,"DE,1,2.00', b"2,DE,1", b"3,DE,1,nan", b"4,DE,1.5,2", b"5,DE,1,1.005", b'6,DE",1,2.00', b"9,,,"] * 3
    Path("orders.csv").write_bytes(HEADER + b"\n".join([b"7,US,1,0.29", *bad, b"", b",,,", b'8,"US",2,1.1']))
    result = load_example("batch").run_sync("orders.csv")
    assert result.output == {"accepted": 2, "rejected": 21, "cents": {"Americas": 249}}
    assert [error.input["text"].encode() for error in result.errors] == bad


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "expected a header"),
        (b"1,DE,1,2.00\n", "expected a header"),
        (b"id,country,price,quantity\n1,DE,2,3\n", "must have the columns"),
        (HEADER + b"1,DE,1,$2\n", "no order could be used"),
        (b'"' + HEADER, "line 1: unexpected end of data"),
        (HEADER, "no orders"),
        (HEADER + b"1,D\xc9,1,2.00\n", "Save it as UTF-8"),
    ],
)
def test_malformed_file_is_refused(load_example, content, complaint):
    Path("orders.csv").write_bytes(content)
    with pytest.raises(RunFailed, match=complaint):
        load_example("batch").run_sync("orders.csv")


@pytest.mark.slow
def test_python_form_reports_a_missing_file_without_a_traceback(run_example):
    done = run_example("batch/main.py", "absent.csv")
    assert (done.returncode, done.stdout) == (1, "")
    assert "absent.csv" in done.stderr
    assert "Traceback" not in done.stderr
