import pytest

ROWS = pytest.StashKey[list[tuple[str, str]]]()


@pytest.fixture
def row(request):
    """Add this run's figures to the table. Call it before checking them, so that a miss is printed too."""
    run = request.node.name.removeprefix("test_").replace("_", " ").replace("[", ": ").replace("-", ", ").rstrip("]")
    return lambda figures: request.config.stash.setdefault(ROWS, []).append((run, figures))


def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash.get(ROWS, []):
        terminalreporter.section("stress: times are CPU time, and memory is resident")
        width = max(len(run) for run, _ in rows)
        for run, figures in rows:
            terminalreporter.line(f"{run:{width}}  {figures}")
