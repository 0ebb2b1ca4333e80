import pytest

from benchmarks.cases import STOPWATCH

SUMMARY = pytest.StashKey[list[str]]()


@pytest.fixture
def report(request):
    """Add a line to the summary."""
    lines = request.config.stash.setdefault(SUMMARY, [])
    lines += ["", request.node.name.removeprefix("test_").replace("_", " ").capitalize()]
    return lambda line: lines.append(f"  {line}")


@pytest.fixture
def compare(benchmark, report):
    """Time the cases in turn, round after round, so that a busy moment does not fall on one of them alone."""

    def compare(baseline, *others, rounds=9, slow=()):
        """The `slow` ones are far behind and take long, so they are measured once."""

        def measure_others():
            for case in (*others, *(case for case in slow if not case.figures)):
                case.measure()

        benchmark.pedantic(STOPWATCH.run, args=(baseline,), setup=measure_others, rounds=rounds)
        report(f"{'':36}{'workload':22}{'steps':>8}{'best µs':>12}{'median µs':>12}{'ratio':>9}")
        for case in (baseline, *others, *slow):
            best, median = min(case.figures) / case.steps * 1e6, case.us_per_step
            ratio = median / baseline.us_per_step
            size = f"{case.stored / 1e6:10,.2f} MB" if case.stored else ""
            report(f"{case.name:36}{case.workload:22}{case.steps:8,}{best:12,.1f}{median:12,.1f}{ratio:8.2f}x{size}")
            benchmark.extra_info[f"{case.name} {case.workload} {case.steps}"] = case.figures

    return compare


def pytest_terminal_summary(terminalreporter, config):
    if lines := config.stash.get(SUMMARY, []):
        terminalreporter.section("time a step, and the ratio of its median to the first row's")
        terminalreporter.line("\n".join(lines))
