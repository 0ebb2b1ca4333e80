"""Slips that a newcomer makes, which would otherwise give a wrong result and call it a success."""

import pytest

from loopwright import FunctionAgent, LlmAgent, LoopAgent, MapAgent, RunFailed
from loopwright.accumulators import Best
from loopwright.conditions import Plateau
from loopwright.guards import Stuck
from loopwright.llm import TextMarker
from loopwright.testing import ScriptedModel


async def add(value):
    return value + 1


@pytest.mark.parametrize("option", ["until", "while_"])
@pytest.mark.parametrize(
    "test",
    [
        *(lambda x: x, lambda x: not x, lambda x: x == 3, lambda x: x != 3, lambda x: x > 3),
        *(lambda x: "a" in x, lambda x: x % 2 == 0),
    ],
)
def test_a_predicate_that_takes_the_loop_for_the_value_is_told_so(option, test):
    with pytest.raises(RunFailed, match=r"write lambda loop: loop\.output"):
        LoopAgent(add, **{option: test}).run_sync(0)


def test_plateau_and_best_must_agree_on_what_is_better():
    for accumulator in (Best("loss"), {"model": Best("output.loss")}):
        with pytest.raises(ValueError, match="same `mode`"):
            LoopAgent(add, until=[Plateau("loss"), "output > 9"], accumulator=accumulator)
    worst = LoopAgent(add, until=Plateau(patience=2, mode="min"), accumulator=Best(mode="max"))
    assert worst.run_sync(0).output == 3


@pytest.mark.parametrize("mapping", ["input.a", {"x": "state.rows[0]"}, {"x": ["a", "state.b"]}])
def test_a_mapping_without_its_dollar_sign_is_refused(mapping):
    with pytest.raises(ValueError, match=r"plain text: write \$\{"):
        FunctionAgent(add, input_mapping=mapping)


def test_a_mapping_may_hold_a_file_name_or_quoted_text():
    agent = FunctionAgent(lambda value: value, input_mapping={"file": "input.csv", "text": "${'input.a'}"})
    assert agent.run_sync(None).output == {"file": "input.csv", "text": "input.a"}


def test_a_constructor_names_the_cure():
    with pytest.raises(ValueError, match="Did you mean 'max_iterations'"):
        LoopAgent(add, max_iteration=3)
    with pytest.raises(ValueError, match=r"write guards=\[\.\.\.\]"):
        LoopAgent(add, guards=Stuck())


def test_a_loop_under_a_map_does_not_speak_for_every_item():
    result = MapAgent(LoopAgent(add, until="output > 5", max_iterations=3)).run_sync([0, 5])
    assert result.output == [3, 6]
    assert result.message.startswith("For the map's last item: `output > 5` was true")


def test_what_people_wrote_in_a_history_is_never_a_template():
    history = [{"role": "user", "content": "${state.key} ${"}, {"role": "assistant", "content": "Yes?"}]
    model = ScriptedModel(["ok"])
    LlmAgent(model, history=history).run_sync("go", state={"key": "secret"})
    assert model.requests[0].messages[0].text == "${state.key} ${"


@pytest.mark.parametrize(
    ("reply", "counts"),
    [
        *[(text, True) for text in ("DONE", "**DONE**", "It is 4. DONE", "DONE: it is 4", "4\nDONE\nBye now")],
        *[(text, True) for text in ('{"status": "DONE", "n": 4}', "I was not DONE before. Now I am DONE!")],
        *[(text, False) for text in ("not DONE yet", "I am not DONE.", "It isn't yet DONE", "Almost **DONE**")],
        *[
            (text, False)
            for text in ("I will say DONE when it is", 'I will say "DONE" later', "done", "It cannot be DONE.")
        ],
    ],
)
def test_a_marker_that_is_only_talked_about_does_not_end_the_agent(reply, counts):
    result = LlmAgent(ScriptedModel([reply, "Now. DONE"]), until=TextMarker()).run_sync("go")
    assert result.output == (reply if counts else "Now. DONE")


@pytest.mark.parametrize("marker", ["ANSWER:", "<done/>"])
def test_a_marker_that_is_no_plain_word_counts_in_mid_sentence(marker):
    reply = f"Here is my {marker} 42"
    assert LlmAgent(ScriptedModel([reply]), until=TextMarker(marker)).run_sync("go").output == reply
