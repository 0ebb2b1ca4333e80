import json
import re

import pytest

pytestmark = pytest.mark.slow

PUBLISHED = [0.3599, 1.2561, 2.6634]


def test_python_form_reaches_the_published_fit_both_ways(run_example):
    done = run_example("mixture/main.py")
    assert done.returncode == 0, done.stderr
    plain, fast = (list(map(float, re.findall(r"\d[\d.]*", line))) for line in done.stdout.splitlines()[::2])
    assert plain[:3] == fast[:3] == PUBLISHED
    assert plain[3] > 20 * fast[3]


def test_yaml_form_reaches_it_with_evidence(run_example):
    done = run_example("mixture/workflow.yaml", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert [result["output"]["share"], *result["output"]["rates"]] == pytest.approx(PUBLISHED, abs=1e-4)
    assert result["iterations"] < 150 and result["evidence"]["distance"] <= 1e-6
