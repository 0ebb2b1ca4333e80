from loopwright import FunctionAgent, HumanAgent


def test_runs_are_searched_filtered_and_paged(loopwright, location):
    for order in ("a", "b", "c"):
        FunctionAgent(len, name="pack").run_sync(f"order-{order}", store=location, run_id=order)
    HumanAgent("Ship it?", name="ship").run_sync(store=location, run_id="d")

    def listed(*options):
        return "".join(run["run_id"] for run in loopwright("runs", "--store", location, "--json", *options).json)

    assert listed() == listed("--status", "paused", "--status", "completed") == "dcba"
    assert (listed("--search", "ORDER-B"), listed("--waiting"), listed("--status", "paused")) == ("b", "d", "d")
    assert listed("--name", "pack", "--limit", "1", "--offset", "1") == "b"
    assert "no such runs" in loopwright("runs", "--store", location, "--search", "nothing").err
    assert loopwright("runs", "--store", location, "--status", "done").code == 2
