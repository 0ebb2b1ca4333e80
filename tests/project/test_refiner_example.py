import json

import pytest

from tests.support.model_server import ModelServer

pytestmark = pytest.mark.slow

both_forms = pytest.mark.parametrize("file", ["refiner/main.py", "refiner/workflow.yaml"])


def one_round(draft, score, met=False):
    verdict = {"reason": "Scripted.", "score": score, "met": met}
    return [json.dumps({"problems": [f"flaw before {draft}"]}), draft, json.dumps(verdict)]


@both_forms
def test_best_draft_wins_when_the_judge_is_never_satisfied(run_example, file):
    with ModelServer([*one_round("first", 40), *one_round("second", 70), *one_round("third", 55)]) as server:
        done = run_example(file, "--model", "openai:scripted", env=server.env)
    assert (done.returncode, done.stdout) == (0, "second\n"), done.stderr
    assert "not satisfied" in done.stderr
    prompts = [request.body["messages"][-1]["content"] for request in server.requests]
    assert len(prompts) == 9
    assert "becuase" in prompts[0]
    assert prompts[3] == "first"
    assert "flaw before second" in prompts[4]
    assert prompts[4].endswith("\nfirst")


@both_forms
def test_accepted_draft_ends_the_loop_and_wins(run_example, file):
    with ModelServer([*one_round("first", 90), *one_round("second", 80, met=True)]) as server:
        done = run_example(file, env=server.env | {"LOOPWRIGHT_MODEL": "openai:scripted"})
    assert (done.returncode, done.stdout) == (0, "second\n"), done.stderr
    assert len(server.requests) == 6


@both_forms
def test_says_how_to_choose_a_model(run_example, file):
    done = run_example(file)
    assert done.returncode != 0
    assert "--model" in done.stderr
    assert "Traceback" not in done.stderr


@both_forms
def test_real_model_corrects_the_draft(run_example, file, local_model_url):
    done = run_example(file, "--model", "openai:smol", env={"OPENAI_BASE_URL": local_model_url})
    assert done.returncode == 0, done.stderr
    assert "Friday" in done.stdout
    assert "becuase" not in done.stdout
    assert "judge" in done.stderr
