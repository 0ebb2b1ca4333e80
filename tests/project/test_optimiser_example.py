import json
import re
from pathlib import Path

import numpy as np
import pytest

from loopwright import RunFailed

HOUSES = np.loadtxt(Path(__file__).parents[2] / "examples/optimiser/houses.csv", delimiter=",", skiprows=1)


def least_squares(table):
    """The intercept, then the coefficients."""
    return np.linalg.lstsq(np.column_stack([np.ones(len(table)), table[:, :-1]]), table[:, -1], rcond=None)[0]


def fitted(output):
    return [output["intercept"], *output["coefficients"].values()]


@pytest.mark.slow
def test_python_form_prints_the_least_squares_fit(run_example):
    done = run_example("optimiser/main.py")
    assert done.returncode == 0, done.stderr
    equation = re.match(r"price = (\S+) (\S+) \* area (\S+) \* rooms (\S+) \* age (\S+) \* distance\n", done.stdout)
    assert list(map(float, equation.groups())) == pytest.approx(least_squares(HOUSES), rel=1e-5)


@pytest.mark.slow
def test_yaml_form_gives_the_fit_and_its_statistics(run_example):
    done = run_example("optimiser/workflow.yaml", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    output, best = result["output"], least_squares(HOUSES)
    assert fitted(output) == pytest.approx(best, rel=1e-7)
    unexplained = np.var(HOUSES[:, -1] - HOUSES[:, :-1] @ best[1:]) / np.var(HOUSES[:, -1])
    assert output["r_squared"] == pytest.approx(1 - unexplained)
    assert output["statistics"]["loss"]["min"] == pytest.approx(unexplained)
    assert output["statistics"]["loss"]["count"] == result["iterations"] < 200  # a fixed rate of 0.1 takes thousands


@pytest.mark.parametrize("seed", range(12))
def test_fits_correlated_columns_of_any_scale(load_example, seed):
    random, columns = np.random.default_rng(seed), seed % 6 + 1
    x = random.normal(size=(80, columns)) + random.choice([0, 3, 30]) * random.normal(size=(80, 1))
    y = x @ random.normal(size=columns) + 5 + seed % 2 * random.normal(size=80)
    table = np.column_stack([x * 10.0 ** random.integers(-3, 4, columns), y])
    np.savetxt("data.csv", table, delimiter=",", header=",".join("abcdefg"[: columns + 1]), comments="")
    result = load_example("optimiser").run_sync("data.csv", state={"target": "abcdefg"[columns]})
    assert result.status == "completed"
    assert fitted(result.output) == pytest.approx(least_squares(table), rel=1e-4)


def test_reads_a_spreadsheet_export(load_example):
    Path("data.csv").write_bytes(b'\xef\xbb\xbf"x", y\r\n1,3\r\n2,"5"\r\n\r\n3,7\r\n')
    output = load_example("optimiser").run_sync("data.csv", state={"target": "y"}).output
    assert (output["coefficients"], output["intercept"]) == ({"x": pytest.approx(2)}, pytest.approx(1))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "line 1: expected a header"),
        (b"1,2\n2,4\n3,7\n", "line 1: expected a header"),
        (b"x;y\n1;2\n2;4.000\n", "line 3: y is '4.000', which could be"),
        (b"x,x,y\n1,2,3\n", "different names"),
        (b"x,z\n1,2\n2,3\n", "no column 'y' to predict. Name one of x, z"),
        (b"x,y\n", "at least 2 rows"),
        (b"x,y\n1,2\n2\n", "line 3: expected 2 values, found 1"),
        (b"x,y\n1,2\n2,1,000\n", "line 3: expected 2 values, found 3"),
        (b"x,y\n1,2\n2,\n", "line 3: y is ''"),
        (b"x,y\n1,2\nnan,3\n", "line 3: x is 'nan'"),
        (b'x,y\n1,2\n2,"3\n', "line 3: unexpected end of data"),
        ("é,y\n1,2\n2,3\n".encode("cp1252"), "Save it as UTF-8"),
        (b"x,z,y\n1,5,2\n2,5,3\n3,5,5\n", "'z' never varies"),
        (b"x,z,y\n1,2,2\n2,4,3\n3,6,5\n", "follows from the others"),
    ],
)
def test_malformed_file_is_refused(load_example, content, complaint):
    Path("data.csv").write_bytes(content)
    with pytest.raises(RunFailed, match=complaint):
        load_example("optimiser").run_sync("data.csv", state={"target": "y"})


@pytest.mark.slow
def test_python_form_reports_a_bad_file_without_a_traceback(run_example, tmp_path):
    (tmp_path / "data.csv").write_text("x,y\n1,2\n2,lots\n")
    done = run_example("optimiser/main.py", "data.csv")
    assert (done.returncode, done.stdout) == (1, "")
    assert "data.csv, line 3: y is 'lots'" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_the_target_is_found_by_name_wherever_it_stands(run_example, tmp_path):
    (tmp_path / "data.csv").write_text("Cost,x\n3,1\n5,2\n7,3\n")
    done = run_example("optimiser/main.py", "data.csv", "--target", "cost")
    assert done.stdout.startswith("Cost = 1 +2 * x\n"), done.stderr
