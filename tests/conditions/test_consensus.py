import dataclasses
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel

from loopwright import LlmAgent, LoopAgent, RunFailed, SampleAgent, load
from loopwright.accumulators import Best, Collect, Vote
from loopwright.conditions import Consensus, Fixed
from loopwright.testing import ScriptedModel


def sampled(outputs, **options):
    drawn = iter(outputs)
    options = {"until": Consensus(), **options}
    return SampleAgent(lambda _: next(drawn), max_iterations=len(outputs), **options).run_sync("q")


@pytest.mark.parametrize(("first", "second"), [(1, 0), (3, 0), (2, 2), (5, 2), (20, 13)])
def test_the_confidence_is_the_mass_of_the_beta_above_a_half(first, second):
    points = (np.arange(100_000) + 0.5) / 100_000
    density = points**first * (1 - points) ** second
    result = sampled(["b"] * second + ["a"] * first, until=Consensus(confidence=0.9999999))
    assert result.evidence["confidence"] == pytest.approx(density[50_000:].sum() / density.sum())


@pytest.mark.parametrize(("answers", "stop"), [("aaaaa", 4), ("baaaaaaa", 7), ("bcdaaaaaaa", 9)])
def test_it_stops_at_the_first_lead_that_is_enough(answers, stop):
    result = sampled(answers)
    assert (result.output, result.iterations, result.stop_reason) == ("a", stop, "consensus")
    assert "more samples would not change the leader" in result.message


class Answer(BaseModel):
    value: int


@dataclasses.dataclass
class Point:
    at: np.ndarray


class Plain:
    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize(
    ("one", "alike", "other"),
    [
        (1, 1.0, "1"),
        (np.int64(2), Decimal(2), 3),
        (0, -0.0, ""),
        (math.nan, float("nan"), 0.0),
        ({"a": 1, "b": [2]}, {"b": [2.0], "a": 1}, {"a": 1}),
        (np.ones(2), np.ones(2, dtype=int), np.ones(1)),
        ({"x": np.ones(2)}, {"x": np.ones(2)}, {"x": np.zeros(2)}),
        (Point(np.ones(2)), Point(np.ones(2)), Point(np.zeros(2))),
        (Answer(value=1), Answer(value=1), Answer(value=2)),
        (Plain([1]), Plain([1]), Plain([2])),
        ("x" * 500 + "a", "x" * 500 + "a", "x" * 500 + "b"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_answers_compare_by_value(one, alike, other):
    assert list(sampled([other, one, alike]).evidence["votes"].values()) == [2, 1]


def test_the_vote_gives_the_earliest_output_of_the_normalised_leader():
    until = Consensus(lambda loop: loop.output.strip().lower())
    assert sampled(["no", " Yes", "YES", "yes"], until=until).output == " Yes"
    both = sampled(["no", " Yes", "YES"], until=Fixed(9) | until, accumulator={"won": Vote(), "all": Collect()})
    assert both.output == {"won": " Yes", "all": ["no", " Yes", "YES"]}
    assert sampled(["ab", "c", "d"], until=until, accumulator=Vote("len(output)")).output == "c"


def test_the_earliest_answer_wins_a_tie():
    assert sampled("abba").output == "a"


def test_none_does_not_vote():
    result = sampled([None, {"value": None}, None, {"value": 0}], until=Consensus("value"))
    assert (result.output, result.evidence) == ({"value": 0}, {"confidence": 0.75, "votes": {"0": 1}, "abstained": 3})


def test_a_vote_among_other_accumulators_still_needs_votes():
    with pytest.raises(RunFailed, match="no votes"):
        sampled([None], accumulator={"won": Vote(), "all": Collect()})


def test_it_is_refused_where_outputs_feed_back():
    with pytest.raises(ValueError, match="use a SampleAgent"):
        LoopAgent(str, until=Consensus() | Fixed(3))
    with pytest.raises((RunFailed, ValueError), match="use a SampleAgent"):
        LlmAgent(until=Consensus(), tools=["stop"]).run_sync("q", model=ScriptedModel(["a"]))
    result = LoopAgent(str.lower, over=list("BAaAaAaAa"), until=Consensus()).run_sync()
    assert (result.output, result.iterations) == ("a", 7)


def test_in_yaml_the_answer_is_a_key(tmp_path):
    (tmp_path / "steps.py").write_text(
        "from loopwright import register\n\n@register\ndef value(x):\n    return {'value': x}\n"
    )
    (tmp_path / "flow.yaml").write_text(
        "imports: [steps.py]\ntype: sample\nbody: value\nuntil: {type: consensus, answer: value}\n"
        "accumulator: {type: vote}\n"
    )
    assert load(tmp_path / "flow.yaml").run_sync(3).evidence["votes"] == {"3": 4}


OWN_TYPES = """
from loopwright import BaseAgent, register
from loopwright.accumulators import Accumulator
from loopwright.conditions import Condition

@register
class Sample(BaseAgent):
    async def execute(self, input, ctx):
        return input + 1

@register
class Consensus(Condition):
    async def holds(self, memory, loop):
        return loop.output == 2

@register
class Vote(Accumulator):
    def accumulate(self, total, output, loop):
        return -output
"""


def test_a_users_own_types_of_these_names_keep_their_meaning(tmp_path):
    (tmp_path / "steps.py").write_text(OWN_TYPES)
    (tmp_path / "flow.yaml").write_text(
        "imports: [steps.py]\ntype: loop\nbody: {type: sample}\nuntil: {type: consensus}\naccumulator: {type: vote}\n"
    )
    assert load(tmp_path / "flow.yaml").run_sync(0).output == -2


@pytest.mark.parametrize("key", ["state", "input", "loop"])
def test_a_bare_name_is_a_key_even_if_a_variable_has_it(key):
    result = sampled([{key: value} for value in ["CA", *["TX"] * 7]], until=Consensus(key))
    assert (result.output, result.evidence["votes"]) == ({key: "TX"}, {"TX": 6, "CA": 1})


@pytest.mark.parametrize(
    ("answers", "counts"),
    [
        ([np.float64(2), [], [2, 2], [2]], [1, 1, 1, 1]),
        ([pd.Series([1, value], dtype="Int64") for value in (None, 5, 7, None)], [2, 1, 1]),
        ([np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 3])], [1, 1]),
        ([pd.DataFrame({"x": [1, 2]}), pd.DataFrame({"x": [1.0, 2.0]})], [2]),
        ([float("nan"), np.float64("nan"), 1.0], [2, 1]),
    ],
)
def test_broadcasting_and_missing_values_merge_no_answers(answers, counts):
    assert list(sampled(answers).evidence["votes"].values()) == counts


def test_a_vote_on_several_answers_must_name_the_one_that_picks_the_output():
    outputs, either = [{"a": n, "b": int(n > 0)} for n in range(12)], Consensus("a") | Consensus("b")
    with pytest.raises(RunFailed, match=r"accumulator=Vote\(answer\)"):
        sampled(outputs, until=either)
    assert sampled(outputs, until=either, accumulator=Vote("b")).output == {"a": 1, "b": 1}


@pytest.mark.parametrize("accumulator", [None, Best("len(output)"), Collect()])
def test_sampling_fails_when_every_sample_does(accumulator):
    agent = SampleAgent(lambda _: 1 / 0, max_iterations=3, accumulator=accumulator, continue_on_error=True)
    with pytest.raises(RunFailed, match="no sample gave an output"):
        agent.run_sync("question")


def test_the_cache_does_not_vote_for_equal_items():
    agent = LoopAgent(LlmAgent(cache=True), over=["q"] * 6, until=Consensus())
    result = agent.run_sync("q", model=ScriptedModel(list("abcdef")))
    assert (result.stop_reason, result.usage.model_calls) == ("exhausted", 6)
