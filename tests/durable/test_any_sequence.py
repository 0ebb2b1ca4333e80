"""Random sequences of kill, cancel, answer, `retry_failed` and fork. LOOPWRIGHT_TEST_SEEDS, as `0-2000`, tries more."""

import os
import re

import anyio

from loopwright import InvalidAnswer, RunFailed
from tests.support.fickle_workflows import BASE, END, Fickle, parts, rank, relation, without_attempts
from tests.support.tape import on_both_stores, run_in_virtual_time, taped_store

SEEDS = range(*map(int, os.environ.get("LOOPWRIGHT_TEST_SEEDS", "0-25").split("-")))
OPERATIONS = 7
MOST_EXECUTIONS = 100
FAILURES = ("failed", "passed_over")


def path_of(address):
    return re.sub(r"/?@[^/]*", "", address)


def place_of(record):
    """Where a record is in the workflow. A failure comes after all that was tried."""
    is_own = record.kind in FAILURES and not record.address.endswith(END)
    return f"{record.address}/{END}" if is_own else record.address


def follows(record, points):
    return any(relation(place_of(record), point) in ("after", "within") for point in points)


class Trial:
    """A run and its forks, one after another, with what must hold after each operation."""

    def __init__(self, seed, store):
        self.world, self.store = Fickle(seed), store
        self.dice, self.agent = self.world.dice, self.world.agent
        self.run_id, self.result = "run", None
        self.changes = {}
        """The address at which each key was put in the state."""
        self.passed_by = []
        """Those same places in earlier attempts, which ran without the key."""

    def outcomes(self):
        def counts(record):
            is_answer = record.kind == "answer" and record.address.endswith(("@approval", "@question"))
            return is_answer or record.kind in ("done", "decision", *FAILURES)

        return {record for record in self.store.records(self.run_id) if counts(record)}

    async def sit(self, method, *args, **options):
        """Call `method`, which may be cancelled, or killed, at any change to the store."""
        store, ending = self.store, None if self.world.mended else self.dice.choice([None, None, "kill", "cancel"])
        first = len(store.tape) if method == "resume" else 0
        self.result, patience = None, self.dice.randint(1, 25)

        def opened():
            updates = (at for at in range(first, len(store.tape)) if store.tape[at][0] in ("create", "update"))
            return next(updates, len(store.tape)) + 1

        with anyio.CancelScope() as scope:
            store.on_change = lambda: ending == "cancel" and len(store.tape) == opened() + patience and scope.cancel()
            try:
                self.result = await getattr(self.agent, method)(*args, store=store, **options)
            except RunFailed as failed:
                assert re.search("ConnectionError|TimeoutError", failed.result.message), failed.result.message
            except InvalidAnswer as unused:  # one answer may decide a race in which another was to be used
                assert "no longer asks" in str(unused)
                self.result = unused.result
        store.on_change = lambda: None
        if ending == "kill":
            await store.crash_after(self.run_id, store.tape[: self.dice.randint(opened(), len(store.tape))])
            self.result = None
        elif self.is_complete:
            self.check_result()

    @property
    def is_complete(self):
        return self.result is not None and self.result.status == "completed"

    def check_records(self, before, points=(), may_go=()):
        """Exactly the outcomes that do not follow from `points` are still there."""
        after = self.outcomes()
        lost = [record.address for record in before - after if not follows(record, [*points, *may_go])]
        stale = [record.address for record in before & after if record.kind == "done" and follows(record, points)]
        assert (sorted(lost), sorted(stale)) == ([], []), f"going back to {points}"

    def check_result(self):
        """Each step that counts saw just the steps before it, and the forks' changes, and is paid for once."""
        state, spent, executions = self.result.state, self.result.usage.cache_write_tokens, self.world.executions
        assert len(set(state["trail"])) == len(state["trail"])
        for number in state["trail"]:
            address, seen = executions[number]
            earlier = [each for each in state["trail"] if relation(executions[each].address, address) == "before"]
            assert seen["trail"] == earlier, address
            assert spent // BASE**number % BASE == 1, address
            for key, point in self.changes.items():
                where = relation(without_attempts(address), without_attempts(point))
                assert where == "after" or (key in seen) == (where == "within"), (address, point)
                assert key in state or key not in seen, (address, point)
        assert all(spent // BASE**number % BASE <= 1 for number in range(len(executions) + 1))

    async def resume(self):
        before, pending = self.outcomes(), self.result.pending if self.result else []
        answers = {each.id: True for each in pending if self.world.mended or self.world.chance(0.7)}
        await self.sit("resume", self.run_id, answers=answers)
        self.check_records(before)

    async def retry_failed(self):
        before = self.outcomes()
        await self.sit("resume", self.run_id, retry_failed=True)
        failures = [place_of(record) for record in before if record.kind == "passed_over"]
        self.check_records(before, failures, may_go=self.passed_by if failures else ())

    def places(self):
        """The address of each step and iteration that the run has reached."""
        for record in self.store.records(self.run_id):
            facts = self.store.decode(record.data) if record.kind == "unfinished" else {"starts": 1}
            if record.agent and record.kind != "samples" and "starts" in facts and "undone" not in facts:
                for part in re.finditer(r"(?<![^/])[^/@]+", record.address):
                    if part[0] != "key":
                        yield record.address[: part.end()]

    async def fork(self):
        before, source, places = self.outcomes(), self.run_id, sorted(set(self.places()))
        if not places:
            return
        path = path_of(self.dice.choice(places))
        *earlier, point = sorted((each for each in places if path_of(each) == path), key=_in_order)
        self.changes = {
            key: address
            for key, address in self.changes.items()
            if relation(without_attempts(address), without_attempts(point)) in ("before", "beside", "around")
            and relation(address, point) != "after"
        }
        self.run_id, state = f"{source}+", {}
        if self.world.chance(0.7):
            self.changes[self.run_id], state = point, {self.run_id: True}
            self.passed_by += earlier
        await self.sit("fork", source, at=path, state=state, run_id=self.run_id)
        self.check_records(before, [point])

    async def finish(self):
        """With the world mended, the run completes, and resuming it then changes nothing."""
        self.world.mended = True
        for _ in range(100):
            if not self.is_complete:
                await self.resume()
        first, executions = self.result, len(self.world.executions)
        assert self.is_complete
        await self.resume()
        assert len(self.world.executions) == executions
        for name in ("output", "state", "errors", "usage"):
            assert getattr(self.result, name) == getattr(first, name)


def _in_order(address):
    return [rank(part) for part in parts(address)]


@on_both_stores(SEEDS)
def test_any_sequence_of_operations_keeps_exactly_the_work_that_stands(seed, location):
    async def check():
        trial = Trial(seed, store)
        await trial.sit("run", 0, state={"trail": []}, run_id="run")
        for _ in range(OPERATIONS):
            if len(trial.world.executions) < MOST_EXECUTIONS:
                going_on = [] if trial.is_complete else [trial.resume] * 3
                await trial.dice.choice([trial.retry_failed, trial.fork, *going_on])()
        await trial.finish()

    with taped_store(location) as store:
        run_in_virtual_time(check)
