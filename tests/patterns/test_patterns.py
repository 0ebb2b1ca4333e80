import json

import pytest

from loopwright import RunFailed
from loopwright.testing import FunctionModel, ScriptedModel, call
from tests.support.command import PATIENCE
from tests.support.model_server import ModelServer


def prompts(model):
    return [request.messages[0].text for request in model.requests]


def test_react_recovers_from_a_bad_call_and_uses_what_it_observes(pattern):
    def reply(request):
        seen = [part.content for message in request.messages if message.role == "tool" for part in message.parts]
        match seen:
            case []:
                return ["I need the stock.", call("look_up", item="bolts")]
            case [error]:
                return call("look_up", item=error.partition("are: ")[2].split(",")[0])
            case [_, stock]:
                return call("multiply", a=json.loads(stock)["count"], b=json.loads(stock)["cents_each"])
        return f"{seen[-1]} cents"

    result = pattern("react")["agent"].run_sync("What are the bolts worth?", model=FunctionModel(reply))
    assert result.output == "7004 cents"
    assert [seen.outcome for turn in result.turns for seen in turn.observations] == ["failed", "done", "done"]


def test_reflexion_carries_every_lesson_but_no_failed_attempt(pattern):
    model = ScriptedModel(["Fresh buns", "Avoid e.", "Hot buns", "Count words.", "Hot buns all day long"])
    result = pattern("reflexion")["agent"].run_sync("a bakery", model=model)
    assert (result.status, result.output) == ("completed", "Hot buns all day long")
    _, first_reflection, _, _, last_attempt = prompts(model)
    assert "'Fresh' has an e" in first_reflection and "2 words" in first_reflection
    assert all(text in last_attempt for text in ("a bakery", "Avoid e.", "Count words."))
    assert "buns" not in last_attempt


def test_reflexion_that_never_passes_does_not_complete(pattern):
    result = pattern("reflexion")["agent"].run_sync("a bakery", model=ScriptedModel(["Bread", "Try again."] * 4))
    assert (result.status, result.stop_reason, len(result.state["lessons"])) == ("stopped", "max_iterations", 4)


def puzzle_model(moves, scores, expanded):
    def reply(request):
        numbers = " ".join(map(str, json.loads(request.messages[0].text)))
        if "Propose" not in request.instructions:
            return {"score": scores.get(numbers, 5)}
        expanded.append(numbers)
        return {"moves": [dict(zip(("a", "operator", "b"), move.split(), strict=True)) for move in moves[numbers]]}

    return FunctionModel(reply)


def test_tree_of_thought_prunes_the_worst_and_wins_with_the_runner_up(pattern):
    moves = {
        "4 9 10 13": ["4 * 9", "10 - 4", "4 + 9"],
        "10 13 13": ["13 + 13"],
        "6 9 13": ["13 - 9"],
        "10 26": ["26 - 10"],
        "4 6": ["4 + 6", "4 * 6"],
    }
    expanded = []
    model = puzzle_model(moves, {"10 13 36": 1, "6 9 13": 6, "10 13 13": 9}, expanded)
    result = pattern("tree_of_thought")["agent"].run_sync("4 9 10 13", model=model)
    assert result.output == ["10 - 4 = 6", "13 - 9 = 4", "4 * 6 = 24"]
    assert sorted(expanded) == sorted(moves)


@pytest.mark.parametrize(
    "numbers, move", [("5 12", "12 + 12"), ("5 12", "12 * 2"), ("2 49", "49 / 2"), ("0 24", "24 / 0"), ("4 6", "4 + 6")]
)
def test_tree_of_thought_accepts_no_false_solution(pattern, numbers, move):
    with pytest.raises(RunFailed, match="dead end"):
        pattern("tree_of_thought")["agent"].run_sync(numbers, model=puzzle_model({numbers: [move]}, {}, []))


@pytest.mark.parametrize("numbers", ["24", "4, 6"])
def test_tree_of_thought_refuses_what_is_no_puzzle(pattern, numbers):
    with pytest.raises(RunFailed, match="two or more whole numbers"):
        pattern("tree_of_thought")["agent"].run_sync(numbers, model=ScriptedModel([]))


def test_each_executor_sees_earlier_findings_but_not_earlier_tool_results(pattern):
    model = ScriptedModel(
        [
            {"steps": ["Search", "Explain"]},
            call("search_files", text="BEAM_WIDTH = 2", glob="tree*.py"),
            {"succeeded": True, "findings": "It is in the tree."},
            {"succeeded": True, "findings": "It prunes."},
            "The tree prunes.",
        ]
    )
    result = pattern("planner_executor")["agent"].run_sync("Who prunes?", model=model)
    assert result.output == "The tree prunes."
    assert "tree_of_thought.py" in model.requests[2].messages[-1].parts[0].content
    (second_step,) = model.requests[3].messages
    assert "It is in the tree." in second_step.text and second_step.text.endswith("Your step: Explain")
    assert all(text in prompts(model)[4] for text in ("Who prunes?", "It is in the tree.", "It prunes."))


def test_a_failed_step_ends_the_plan(pattern):
    model = ScriptedModel([{"steps": ["Search", "Explain"]}, {"succeeded": False, "findings": "Nothing there."}])
    with pytest.raises(RunFailed, match="'Search' failed: Nothing there"):
        pattern("planner_executor")["agent"].run_sync("Who prunes?", model=model)
    model.assert_finished()


def test_guardrails_keep_cards_and_other_customers_from_the_model(pattern):
    model = ScriptedModel([[call("find_order", order="A1"), call("find_order", order="B2")], "It has shipped."])
    result = pattern("guardrails")["agent"].run_sync("I used 4111-1111-1111-1111", model=model, deps={"customer": "c7"})
    own, other = result.turns[0].observations
    assert "shipped" in own.content and "[card]" in own.content
    assert other.content == "Blocked: this customer has no such order"
    assert not any(secret in repr(model.requests) for secret in ("4111", "5555", "packing"))


def test_guardrails_hold_back_a_promise(pattern):
    with pytest.raises(RunFailed, match="makes a promise") as failure:
        pattern("guardrails")["agent"].run_sync("When?", model=ScriptedModel(["I guarantee Monday."]))
    assert failure.value.result.output is None


def test_the_chosen_skill_gets_the_request_and_its_own_tools(pattern):
    days = call("days_between", start="2024-02-01", end="2024-03-01")
    model = ScriptedModel([{"skill": "calendar"}, {"skill": "dates"}, days, "29 days."])
    result = pattern("skill_router")["agent"].run_sync("How long was February 2024?", model=model)
    assert (result.output, result.turns[0].observations[0].content) == ("29 days.", "29")
    assert set(prompts(model)) == {"How long was February 2024?"}
    assert [len(request.tools) for request in model.requests] == [0, 0, 1, 1]
    assert "translate: Translates text" in model.requests[0].instructions


def test_a_request_that_fits_no_skill_is_declined(pattern):
    with pytest.raises(RunFailed, match="no skill fits"):
        pattern("skill_router")["agent"].run_sync("Book a flight", model=ScriptedModel([{"skill": "none"}]))


SCRIPTS = {
    "react": ([], [["Stock first.", call("look_up", item="bolt")], "7004"], "7004"),
    "reflexion": ([], ["Hot buns all day long"], "Hot buns all day long"),
    "tree_of_thought": (["4", "6"], ['{"moves": [{"a": 4, "operator": "*", "b": 6}]}', '{"score": 9}'], "4 * 6 = 24"),
    "planner_executor": ([], ['{"steps": ["Look"]}', '{"succeeded": true, "findings": "One."}', "One."], "One."),
    "guardrails": ([], [call("find_order", order="A1"), "Shipped."], "Shipped."),
    "skill_router": (["Translate", "chat"], ['{"skill": "translate"}', "cat"], "cat"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_runs_as_a_script(script, name):
    arguments, replies, expected = SCRIPTS[name]
    with ModelServer(replies) as server:
        child = script(name, *arguments, server=server)
        out, err = child.communicate(timeout=PATIENCE)
    assert (child.returncode, out, len(server.unused)) == (0, f"{expected}\n", 0), err


@pytest.mark.slow
def test_a_script_says_how_to_choose_a_model(script):
    child = script("react")
    out, err = child.communicate(timeout=PATIENCE)
    assert (child.returncode, out) == (1, "")
    assert "LOOPWRIGHT_MODEL" in err and "Traceback" not in err
