import json
import random

import pytest

from loopwright import RunFailed


@pytest.mark.slow
def test_python_form_stops_once_the_vote_is_settled(run_example):
    done = run_example("voter/main.py", "97")
    assert done.stdout.startswith("The verdict is prime, after 6 samples.\nConsensus was reached"), done.stderr


@pytest.mark.slow
def test_yaml_form_gives_the_tally(run_example):
    done = run_example("voter/workflow.yaml", "--input-json", "100", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["output"]["verdict"], result["evidence"]["votes"]) == ("composite", {"composite": 6})


def test_the_vote_outweighs_the_wrong_samples(load_example, monkeypatch):
    bases = iter([3, 3, *[2] * 200])  # 1891 passes for prime to base 3
    monkeypatch.setattr(random, "randrange", lambda *_: next(bases))
    result = load_example("voter").run_sync()
    assert (result.output["verdict"], result.evidence["votes"]["prime"]) == ("composite", 2)


def test_bad_input_is_refused(load_example):
    with pytest.raises(RunFailed, match="give a whole number from 5"):
        load_example("voter").run_sync("many")
