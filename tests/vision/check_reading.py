"""The real vision model. `make test-vision` runs this file, whose name keeps it out of the ordinary suite."""

import socket
import subprocess
import time
from pathlib import Path

import pytest

from loopwright import LlmAgent, Media
from loopwright.models import OpenAIModel

HERE = Path(__file__).parent


@pytest.fixture
def model(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = tmp_path / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen([HERE / "../../scripts/vision-model/serve", str(port)], stdout=output, stderr=output)
    try:
        while not is_listening(port):
            assert server.poll() is None, log.read_text()
            time.sleep(0.5)
        yield OpenAIModel("HuggingFaceTB/SmolVLM-256M-Instruct", base_url=f"http://127.0.0.1:{port}/v1")
    finally:
        server.kill()
        server.wait()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_it_reads_a_number_from_a_png(model):
    agent = LlmAgent(model, prompt="${input}What number is written in this image?", max_tokens=20)
    assert "4821" in agent.run_sync(Media(HERE / "total.png")).output
