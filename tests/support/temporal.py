"""A real Temporal server on loopback, and worker processes."""

import contextlib
import os
import shutil
import socket
import subprocess

import pytest

from tests.support.command import COMMAND, PATIENCE, wait_until

SETTINGS = [
    "frontend.enableServerVersionCheck=false",
    "history.transferProcessorMaxPollRPS=1000",  # without these two, a step or a timer can wait for up to a second
    'history.timerProcessorMaxTimeShift="10ms"',
]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def clean_environment(folder):
    """One in which Temporal's tools find none of the developer's own settings."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
    return own | {"TEMPORAL_VERSION_CHECK_DISABLED": "1", "TEMPORAL_CONFIG_FILE": str(folder / "none.toml")}


class Server:
    """Temporal's development server. With `durable` it keeps its data in a file, and so outlives a restart."""

    def __init__(self, folder, *, durable=False):
        if not (program := shutil.which("temporal")):
            pytest.skip("needs the `temporal` program: install conda-forge's temporalio-cli")
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        self._folder = folder
        self._program = program
        self._command = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
        self._command += ["--namespace", "other", *(["--db-filename", str(folder / "temporal.db")] if durable else [])]
        self._command += [word for setting in SETTINGS for word in ("--dynamic-config-value", setting)]

    def start(self):
        log, environment = self._folder / "server.log", clean_environment(self._folder)
        with log.open("w") as file:
            self._process = subprocess.Popen(self._command, stdout=file, stderr=file, env=environment)

        def is_up():
            assert self._process.poll() is None, log.read_text()
            ask = [self._program, "workflow", "count", "--address", self.address]
            return subprocess.run(ask, capture_output=True, env=environment, timeout=PATIENCE).returncode == 0

        try:
            wait_until(is_up)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()


@contextlib.contextmanager
def workers(count, file, server, *options):
    """`loopwright worker` processes, once they serve."""
    logs = [file.with_name(f"worker-{os.urandom(4).hex()}.log") for _ in range(count)]
    command = [*COMMAND, "worker", str(file), "--temporal", server.address, *options]
    started = []
    try:
        for log in logs:
            with log.open("w") as output:
                started.append(
                    subprocess.Popen(command, stdout=output, stderr=output, env=clean_environment(file.parent))
                )
        for process, log in zip(started, logs, strict=True):
            wait_until(lambda process=process, log=log: "Serving" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
        yield started
    finally:
        for process in started:
            process.kill()
            process.wait()


async def histories(client, run_id):
    """Those of a run's latest execution, and of all that it continued from, oldest first."""
    found, execution = [], None
    while execution != "":
        found.insert(0, await client.get_workflow_handle(run_id, run_id=execution).fetch_history())
        execution = found[0].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return found
