"""A store whose files are taken from under a run."""

import shutil
import sys

import pytest

from loopwright import LoopAgent, RunFailed
from loopwright.conditions import Fixed
from loopwright.store import SqliteStore

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let an open file go")


def counting(mishap):
    """A loop to 10 that meets `mishap` once, and the steps that it took."""
    steps = []

    def step(n):
        steps.append(n)
        if steps == [0, 1, 2, 3]:
            mishap()
        return n + 1

    return LoopAgent(step, until=Fixed(10)), steps


def failed(path, mishap):
    flow, steps = counting(mishap)
    with pytest.raises(RunFailed, match="deleted, moved or replaced"):
        flow.run_sync(0, store=path, run_id="r")
    assert steps == [0, 1, 2, 3]
    return flow, steps


def test_deleting_the_file_fails_the_run_at_its_next_commit(path):
    failed(path, path.unlink)


def test_so_does_deleting_its_folder(tmp_path):
    failed(tmp_path / "a/runs.db", lambda: shutil.rmtree(tmp_path / "a"))


@pytest.mark.parametrize(("old", "new", "store"), [("a/runs.db", "a/b.db", "a/b.db"), ("a", "b", "b/runs.db")])
def test_a_moved_store_resumes_from_its_new_place(tmp_path, old, new, store):
    flow, steps = failed(tmp_path / "a/runs.db", lambda: (tmp_path / old).rename(tmp_path / new))
    assert flow.resume_sync("r", store=tmp_path / store).output == 10
    assert steps == list(range(10))


def test_a_store_that_lost_its_log_resumes(path):
    flow, steps = failed(path, path.with_name("runs.db-wal").unlink)
    assert flow.resume_sync("r", store=path).output == 10
    assert steps == list(range(10))


def test_the_store_that_takes_its_place_is_unharmed(path):
    backup = path.with_name("backup.db")
    counting(lambda: None)[0].run_sync(0, store=backup, run_id="old")
    failed(path, lambda: backup.replace(path))
    with SqliteStore(path) as store:
        assert [(run.run_id, run.status) for run in store.runs()] == [("old", "completed")]
