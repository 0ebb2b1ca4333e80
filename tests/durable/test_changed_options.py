"""Options that change between sittings either keep what was recorded, or are refused."""

import pytest

from loopwright import FunctionAgent, HumanAgent, LoopAgent, ParallelAgent, RunFailed, SequentialAgent, WorkflowChanged
from loopwright.conditions import Fixed

PRICES = {"bolt": 1}


def then_ask(agent):
    return SequentialAgent([agent, HumanAgent("On?")], name="flow")


def refused(agent, store, words):
    with pytest.raises(RunFailed, match=words) as failed:
        agent.resume_sync("r", store=store)
    assert isinstance(failed.value.__cause__, WorkflowChanged)


def test_a_new_predicate_does_not_read_what_adapt_recorded(store):
    broken = [True]

    def step(n):
        assert not (broken and n == 2)
        return n + 1

    def loop(until):
        return LoopAgent(step, until=until, adapt=lambda loop: {"rate": 1})

    with pytest.raises(RunFailed):
        loop(Fixed(5)).run_sync(0, store=store, run_id="r")
    broken.clear()
    assert loop(Fixed(5) | (lambda loop: False)).resume_sync("r", store=store).output == 5


@pytest.mark.parametrize("first", [2, None])
def test_a_decided_race_cannot_change_its_size(store, first):
    def race(first):
        return then_ask(ParallelAgent([lambda _: "a", lambda _: "b"], first=first, concurrency=1))

    race(1).run_sync(store=store, run_id="r")
    refused(race(first), store, "`first` changed")


def test_a_success_stands_when_retry_is_lowered_and_removing_it_is_refused(store):
    attempts = []

    def flaky(_):
        attempts.append(None)
        return 6 // (len(attempts) // 3)

    def flow(retry):
        return then_ask(FunctionAgent(flaky, retry=retry))

    flow(2).run_sync(store=store, run_id="r")
    assert (flow(1).resume_sync("r", store=store).pending[0].input, len(attempts)) == (6, 3)
    refused(flow(None), store, "no `retry`")


def test_the_cache_sees_a_change_to_a_modules_data(store, monkeypatch):
    def price(item):
        return PRICES[item]

    assert FunctionAgent(price, cache=True).run_sync("bolt", store=store).output == 1
    monkeypatch.setitem(PRICES, "bolt", 2)
    assert FunctionAgent(price, cache=True).run_sync("bolt", store=store).output == 2
