"""How workers end, and whole programs that use them."""

import contextlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import time

import anyio
import psutil
import pytest

from loopwright import FunctionAgent, MapAgent, RunFailed, Usage

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def spin(file, ctx):
    ctx.add_usage(Usage(input_tokens=5))
    child = subprocess.Popen(["sleep", "600"])
    file.with_suffix(".new").write_text(f"{os.getpid()} {child.pid}")
    file.with_suffix(".new").rename(file)
    sum(range(10**15))  # never lets another thread run


async def test_a_cancel_ends_the_worker_and_what_it_started(tmp_path):
    async with FunctionAgent(spin, process=True).stream(file := tmp_path / "pids") as run:
        await anyio.to_thread.run_sync(wait_until, file.exists)
        run.cancel()
        async for _ in run:
            pass
    worker, child = map(int, file.read_text().split())
    assert (run.result.status, run.result.usage.input_tokens) == ("cancelled", 5)
    assert not psutil.pid_exists(worker)
    wait_until(lambda: is_gone(child))


async def test_a_timeout_ends_the_worker():
    worker = (await FunctionAgent(os.getpid, process=True).run()).output
    with pytest.raises(RunFailed, match=r"timeout of 0\.05 s"):
        await FunctionAgent(lambda: sum(range(10**15)), process=True, timeout=0.05).run()
    assert not psutil.pid_exists(worker)


def test_the_time_before_a_call_begins_is_no_part_of_its_timeout():
    class SlowToLoad:
        def __reduce__(self):
            return time.sleep, (0.3,)

    def step(_):
        sum(range(10**15))

    with pytest.raises(RunFailed, match="timeout") as failed:
        FunctionAgent(step, process=True, timeout=0.05).run_sync(SlowToLoad())
    assert failed.value.result.elapsed >= 0.35


def test_a_dead_worker_fails_its_own_step_and_no_other():
    def step(n):
        if n == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return n

    result = MapAgent(FunctionAgent(step, process=True), continue_on_error=True).run_sync(range(6))
    assert result.output == [0, None, 2, 3, 4, 5]
    assert "WorkerLost: its worker process died" in result.errors[0].message


def test_a_worker_that_dies_is_missed_although_it_has_forked(tmp_path):
    def step(file):
        helper = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
        helper.start()
        file.write_text(str(helper.pid))
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(RunFailed, match="WorkerLost"):
        FunctionAgent(step, process=True, timeout=120).run_sync(file := tmp_path / "pid")
    wait_until(lambda: is_gone(int(file.read_text())))


def test_a_step_can_use_a_pool_of_forks():
    def step(numbers):
        with multiprocessing.get_context("fork").Pool(2) as pool:
            return pool.map(abs, numbers)

    assert MapAgent(FunctionAgent(step, process=True), concurrency=1).run_sync([[-1], [-2]]).output == [[1], [2]]


def test_a_worker_that_died_while_idle_fails_nothing():
    agent = FunctionAgent(os.getpid, process=True)
    os.kill(first := agent.run_sync().output, signal.SIGKILL)
    wait_until(lambda: is_gone(first))
    assert agent.run_sync().output != first


@contextlib.contextmanager
def program(folder, source, **environment):
    (file := folder / "program.py").write_text(textwrap.dedent(source))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command, environment = [sys.executable, file], os.environ | environment
    with subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(folder, source, **environment):
    with program(folder, source, **environment) as process:
        output, errors = process.communicate(timeout=300)
    assert (process.returncode, errors) == (0, "")
    return output


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_its_program(how, tmp_path):
    source = """
        import os, signal, subprocess
        from loopwright import FunctionAgent, MapAgent

        def step(spins):
            if spins:
                subprocess.Popen(["sleep", "600"])
            os.write(1, b"begun\\n")
            sum(range(10**15 * spins))

        signal.signal(signal.SIGINT, signal.default_int_handler)
        MapAgent(FunctionAgent(step, process=True)).run_sync([True, False])
    """
    with program(tmp_path, source, LOOPWRIGHT_PROCESSES="2") as process:
        assert [process.stdout.readline() for _ in range(2)] == ["begun\n"] * 2
        family = psutil.Process(process.pid).children(recursive=True)
        assert "sleep" in [member.name() for member in family]
        try:
            (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)  # a terminal signals the whole group
            assert process.wait(timeout=120) == -how
            wait_until(lambda: all(is_gone(member.pid) for member in family))
        finally:
            for member in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()


def test_a_program_that_a_step_starts_may_set_the_terminal(tmp_path):
    source = """
        import fcntl, os, subprocess, termios
        from loopwright import FunctionAgent

        def step():
            return subprocess.run(["stty", "-echo"]).returncode  # as ffmpeg does

        _, terminal = os.openpty()
        os.dup2(terminal, 0)
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        print(FunctionAgent(step, process=True, timeout=60).run_sync().output, flush=True)
    """
    assert output_of(tmp_path, source) == "0\n"


def test_a_script_needs_no_main_guard(tmp_path):
    source = """
        import enum, functools, pydantic
        from loopwright import FunctionAgent, MapAgent

        class Size(enum.Enum):
            BIG = 1

        class Answer(pydantic.BaseModel):
            n: int
            size: Size

        @functools.cache
        def square(n):
            return n * n

        def step(n):
            print("working")
            return Answer(n=square(n), size=Size.BIG)

        print("started", flush=True)
        outputs = MapAgent(FunctionAgent(step, process=True)).run_sync([2, 3]).output
        print(outputs == [Answer(n=4, size=Size.BIG), Answer(n=9, size=Size.BIG)], flush=True)
    """
    assert output_of(tmp_path, source, LOOPWRIGHT_PROCESSES="1").split() == ["started", "working", "working", "True"]


def test_a_forked_child_has_its_own_workers_and_ends_with_them(tmp_path):
    source = """
        import multiprocessing, os, warnings
        from loopwright import FunctionAgent, RunFailed

        def use():
            try:
                print(FunctionAgent(os.getppid, process=True).run_sync().output == os.getpid(), flush=True)
            except RunFailed as failed:
                print("daemon=False" in str(failed), flush=True)

        warnings.simplefilter("ignore", DeprecationWarning)  # on forking with threads
        use()
        for daemon in (False, True):
            child = multiprocessing.get_context("fork").Process(target=use, daemon=daemon)
            child.start()
            child.join(120)
            print(child.exitcode, flush=True)
            child.kill()
        use()
    """
    assert output_of(tmp_path, source).split() == ["True", "True", "0", "True", "0", "True"]


def test_a_steps_spans_nest_under_its_own(tmp_path):
    (tmp_path / "traced.py").write_text(
        textwrap.dedent("""
        import os
        from opentelemetry import trace

        tracer = trace.get_tracer("mine", "1.0")

        @tracer.start_as_current_span("inner")
        async def inner():
            trace.get_current_span().add_event("deep")
            raise KeyError("lost")

        async def step(dies):
            trace.get_current_span().set_attribute("rows", 3)
            with tracer.start_as_current_span("outer", attributes={"dies": dies}):
                if dies:
                    os._exit(1)
                try:
                    await inner()
                except KeyError:
                    pass
        """)
    )
    source = """
        import json
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from loopwright import FunctionAgent, MapAgent
        from traced import step

        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
        MapAgent(FunctionAgent(step, process=True), concurrency=1, continue_on_error=True).run_sync([False, True])
        spans = exporter.get_finished_spans()
        names = {span.context.span_id: span.name for span in spans}
        print(json.dumps([
            [span.name, span.parent and names[span.parent.span_id], span.status.status_code.name,
             [event.name for event in span.events], span.attributes.get("rows"), span.instrumentation_scope.name]
            for span in spans
        ]))
    """
    assert json.loads(output_of(tmp_path, source)) == [
        ["inner", "outer", "ERROR", ["deep", "exception"], None, "mine"],
        ["outer", "invoke_agent step", "UNSET", [], None, "mine"],
        ["invoke_agent step", "invoke_workflow map", "UNSET", [], 3, "loopwright"],
        ["outer", "invoke_agent step", "UNSET", [], None, "mine"],
        ["invoke_agent step", "invoke_workflow map", "ERROR", ["exception"], 3, "loopwright"],
        ["invoke_workflow map", None, "UNSET", [], None, "loopwright"],
    ]
