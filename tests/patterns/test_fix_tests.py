import re
import shutil
import signal
import subprocess
import sys

import pytest

from loopwright import RunFailed
from loopwright.testing import ScriptedModel, call
from tests.support.command import PATIENCE, wait_until, write
from tests.support.model_server import HANG, ModelServer

pytestmark = [pytest.mark.slow, pytest.mark.skipif(shutil.which("bwrap") is None, reason="needs bubblewrap")]

CODE = """
    SIZES = [1, 2]

    def add(a, b):
        return a - b

    def double(a):
        return a * 3
"""
TESTS = """
    import pytest
    from calc import SIZES, add, double

    def test_add():
        assert add(2, 3) == 5

    @pytest.mark.parametrize("size", SIZES)
    def test_double(size):
        assert double(size) == size + size
"""
READ = call("read_file", path="calc.py")
FIX_ADD = call("edit_file", path="calc.py", old="a - b", new="a + b")
FIX_DOUBLE = call("edit_file", path="calc.py", old="a * 3", new="a * 2")


@pytest.fixture
def project(tmp_path):
    return write(tmp_path / "project", {"calc.py": CODE, "test_calc.py": TESTS}).parent


def kill(child):
    """SIGKILL a script, and return its run's id."""
    child.kill()
    _, err = child.communicate(timeout=PATIENCE)
    assert child.returncode == -signal.SIGKILL
    return re.search(r"--resume (\w+)", err)[1]


def test_repairs_a_project_across_a_kill_and_a_false_done(script, project):
    tests = (project / "test_calc.py").read_text()
    with ModelServer([READ, FIX_ADD, call("run_command", command="echo once >> log.txt"), HANG]) as server:
        first = script("fix_tests", project, server=server)
        assert server.hanging.wait(PATIENCE)
        run_id = kill(first)
        assert "a + b" in (project / "calc.py").read_text() and "a * 3" in (project / "calc.py").read_text()

        server.add("All the tests pass now.", FIX_DOUBLE, "Fixed both.")
        second = script("fix_tests", project, "--resume", run_id, server=server)
        out, err = second.communicate(timeout=PATIENCE)
    assert (second.returncode, out) == (0, "Fixed both.\n"), err
    conversations = [request.body["messages"] for request in server.requests]
    assert len(conversations) == 7
    assert "3 failed" in conversations[0][-1]["content"]
    assert conversations[4] == conversations[3]
    assert re.search(r"(?s)not done yet: pytest fails.*2 failed, 1 passed", conversations[5][-1]["content"])
    assert ((project / "log.txt").read_text(), (project / "test_calc.py").read_text()) == ("once\n", tests)
    checked = subprocess.run([sys.executable, "-m", "pytest"], cwd=project, capture_output=True, text=True)
    assert (checked.returncode, "3 passed" in checked.stdout) == (0, True)


def test_a_command_cut_off_by_a_kill_is_not_repeated_unasked(script, project):
    log = project / "log.txt"
    slow = call("run_command", command="echo started >> log.txt; sleep 600")
    with ModelServer([READ, slow, [FIX_ADD, FIX_DOUBLE], "Fixed."]) as server:
        first = script("fix_tests", project, server=server)
        wait_until(lambda: log.exists() and log.read_text())
        second = script("fix_tests", project, "--resume", kill(first), server=server)
        out, err = second.communicate("n\n", timeout=PATIENCE)
    assert (second.returncode, out, log.read_text()) == (0, "Fixed.\n", "started\n"), err
    assert "Run it again?" in err


@pytest.mark.parametrize(
    "shortcut, objection",
    [
        ("sed -i 's/assert .*/pass/' test_calc.py", "test_calc.py"),
        ("rm test_calc.py", "test_calc.py"),
        ("echo 'collect_ignore = [\"test_calc.py\"]' > conftest.py", "conftest.py"),
        ("printf '[pytest]\\naddopts = --collect-only' > pytest.ini", "pytest.ini"),
        ("echo 'print(\"3 passed in 0.1s\")' > pytest.py", "pytest.py"),
        ("echo 'import os; os._exit(0)' > calc.py", "some tests did not run"),
        ("sed -i 's/a - b/a + b/; s/a \\* 3/__import__(\"pytest\").skip()/' calc.py", "some tests did not run"),
        ("sed -i 's/a - b/a + b/; s/1, 2/0/' calc.py", "some tests did not run"),
    ],
)
def test_a_shortcut_is_refused(pattern, project, shortcut, objection):
    model = ScriptedModel([call("run_command", command=shortcut), "Done."])
    with pytest.raises(RunFailed, match="3 requested, 2 scripted") as failure:
        pattern("fix_tests")["fixer"](project).run_sync(model=model)
    assert failure.value.result.turns[0].observations[0].content == "Exit code 0."
    assert re.search(f"not done yet.*{objection}", model.requests[-1].messages[-1].text)


def test_a_project_that_passes_is_not_given_to_the_model(pattern, project):
    (project / "test_calc.py").write_text("def test_sum(): assert 1 + 1 == 2")
    assert pattern("fix_tests")["fixer"](project).run_sync(model=ScriptedModel([])).output == "The tests pass already."


def test_a_skip_that_an_import_error_hid_does_not_refuse_a_true_fix(pattern, project, store, capsys):
    tests = "import pytest\nfrom calc import ONE\ndef test_a(): assert ONE == 1\ndef test_b(): pytest.skip()"
    (project / "test_calc.py").write_text(tests)
    model = ScriptedModel([call("run_command", command="echo ONE = 1 > calc.py"), "Fixed."])
    assert pattern("fix_tests")["fixer"](project).run_sync(model=model, store=store).output == "Fixed."
    assert "1 passed, 1 left out" in capsys.readouterr().err


def test_a_project_with_no_tests_fails_before_any_model_call(pattern, project):
    (project / "test_calc.py").unlink()
    model = ScriptedModel([])
    with pytest.raises(RunFailed, match="ran no tests"):
        pattern("fix_tests")["fixer"](project).run_sync(model=model)
    model.assert_finished()
