import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

from loopwright.store import SqliteStore
from loopwright.testing import call
from tests.support.command import PATIENCE, wait_until
from tests.support.model_server import HANG, ModelServer

FOLDER = Path(__file__).parents[2] / "examples/support_chat"


@contextlib.contextmanager
def two_workers(models, folder):
    """The app, as a function that posts to it. Leaving the block kills it with no warning."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "app:app", "--workers", "2", "--app-dir", FOLDER]
        command += ["--fd", str(listener.fileno()), "--timeout-worker-healthcheck", str(PATIENCE)]
        env = {**os.environ, **models.env, "LOOPWRIGHT_MODEL": "openai:scripted"}
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        app = subprocess.Popen(command, cwd=folder, env=env, pass_fds=[listener.fileno()], start_new_session=True)

    def post(path, body):
        reply = httpx2.post(url + path, json=body, timeout=PATIENCE, trust_env=False)
        return [json.loads(line) for line in reply.text.splitlines()]

    try:
        yield post
    finally:
        os.killpg(app.pid, signal.SIGKILL)
        app.wait()


@pytest.mark.slow
def test_the_chat_survives_kills_at_an_approval_and_in_a_reply(tmp_path):
    script = ["Hello there.", call("transfer_to_billing"), call("refund", order="A1"), HANG, "It is refunded."]
    with ModelServer(script, default=lambda request: f"re {request.body['messages'][-1]['content']}") as models:
        with two_workers(models, tmp_path) as post:
            ended = {"status": "completed", "pending": {}}
            assert post("/chat/ann", {"message": "Hi"}) == [{"text": "Hello "}, {"text": "there."}, ended]
            [paused] = post("/chat/ann", {"message": "Refund A1."})
        [(question, arguments)] = paused["pending"].items()
        assert (paused["status"], arguments) == ("paused", {"order": "A1"})

        with ThreadPoolExecutor() as threads, two_workers(models, tmp_path) as post:
            assert "waits for an answer" in post("/chat/ann", {"message": "Well?"})[0]["error"]
            cut_off = threads.submit(post, "/approve/ann", {question: True})
            wait_until(models.hanging.is_set)
        with pytest.raises(httpx2.TransportError):
            cut_off.result()

        with ThreadPoolExecutor() as threads, two_workers(models, tmp_path) as post:
            assert "".join(line.get("text", "") for line in post("/chat/ann", {"message": "And?"})) == script[-1]
            list(threads.map(lambda text: post("/chat/ann", {"message": text}), "abcd"))

    assert [m["content"] for m in models.requests[4].body["messages"][-2:]] == ["Order A1 is refunded.", "And?"]
    with SqliteStore(tmp_path / "support.db") as store:
        session = store.session("ann")
    assert (session.agent, session.state) == ("billing", {"refunded": ["A1"]})
    texts = [message.text for message in session.messages[-8:]]
    assert sorted(zip(texts[::2], texts[1::2], strict=True)) == [(text, f"re {text}") for text in "abcd"]
