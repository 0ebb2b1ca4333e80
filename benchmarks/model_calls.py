"""The CPU time of a short model call over loopback TLS, through Loopwright and through the provider's bare SDK.

    python -m benchmarks.model_calls chat

The server is in another process, and so is not counted. It streams a sentence word by word.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import os
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trustme

from loopwright import LlmAgent, LoopAgent, MapAgent
from loopwright.conditions import Fixed

PROMPT, REPLY = "What is the capital of France?", "The capital of France is Paris."
MODELS = {
    "chat": "openai:gpt-4o-mini",
    "responses": "openai-responses:gpt-4o-mini",
    "messages": "anthropic:claude-haiku-4-5",
    "azure": "azure:gpt-4o-mini",
}


def serve(folder):
    """Print the server's origin, and serve until the standard input closes."""
    from tests.support.model_server import ModelServer

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    system = (
        ssl.get_default_verify_paths().cafile
    )  # with them, loading the trusted certificates costs what it does in use
    Path(folder, "trusted.pem").write_bytes((Path(system).read_bytes() if system else b"") + authority.cert_pem.bytes())
    with ModelServer(default=REPLY, keep_alive=True, tls=context) as server:
        print(server.origin, flush=True)
        sys.stdin.read()


@contextlib.contextmanager
def server_in_another_process():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", f"import benchmarks.model_calls as m; m.serve({folder!r})"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
            origin = server.stdout.readline().strip()
            assert origin.startswith("https://127.0.0.1:")
            os.environ.update(
                SSL_CERT_FILE=f"{folder}/trusted.pem",
                OPENAI_BASE_URL=f"{origin}/v1",
                ANTHROPIC_BASE_URL=origin,
                AZURE_OPENAI_ENDPOINT=f"{origin}/openai/v1",
                **{f"{provider}_API_KEY": "none" for provider in ("OPENAI", "ANTHROPIC", "AZURE_OPENAI")},
            )
            yield


def bare_sdk(route):
    """One client for all calls, and a function that streams a reply from it."""
    name, messages = MODELS[route].partition(":")[2], [{"role": "user", "content": PROMPT}]
    if route == "messages":
        import anthropic

        client = anthropic.AsyncAnthropic()

        async def ask():
            events = await client.messages.create(model=name, messages=messages, max_tokens=100, stream=True)
            return "".join([event.delta.text async for event in events if event.type == "content_block_delta"])

        return client, ask

    import openai

    client = openai.AsyncOpenAI()

    async def respond():
        events = await client.responses.create(model=name, input=messages, stream=True)
        return "".join([event.delta async for event in events if event.type == "response.output_text.delta"])

    async def chat():
        options = {"stream": True, "stream_options": {"include_usage": True}}
        chunks = await client.chat.completions.create(model=name, messages=messages, **options)
        return "".join([choice.delta.content or "" async for chunk in chunks for choice in chunk.choices])

    return client, respond if route == "responses" else chat


def cases(route, ask, calls):
    """By name, functions that make `calls` calls and give the replies."""
    agent = LlmAgent(MODELS[route], prompt=PROMPT)

    async def sdk():
        return [await ask() for _ in range(calls)]

    async def one_run():
        result = await LoopAgent(agent, until=Fixed(calls)).run()
        return [result.output] * result.usage.model_calls

    async def a_run_each():
        return [(await agent.run()).output for _ in range(calls)]

    async def in_a_map():
        return (await MapAgent(agent).run(range(calls))).output

    async def a_sync_run_each():
        return await asyncio.to_thread(lambda: [agent.run_sync().output for _ in range(calls)])

    return {
        "the bare SDK, on one client": sdk,
        "one run of many calls": one_run,
        "a map, eight at a time": in_a_map,
        "a run for each call": a_run_each,
        "a run_sync for each call": a_sync_run_each,
    }


async def measure(route, calls, rounds):
    """The median microseconds of CPU a call, by case. The cases take turns, and a first round pays for imports."""
    client, ask = bare_sdk(route)
    figures = {}
    async with client:
        for _ in range(rounds + 1):
            for name, case in cases(route, ask, calls).items():
                gc.collect()
                started = time.process_time()
                replies = await case()
                figures.setdefault(name, []).append((time.process_time() - started) / calls * 1e6)
                assert replies == [REPLY] * calls, (name, replies[:1])
    return {name: statistics.median(times[1:]) for name, times in figures.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("route", choices=MODELS)
    parser.add_argument("--calls", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with server_in_another_process():
        print(json.dumps(asyncio.run(measure(args.route, args.calls, args.rounds)), indent=1))


if __name__ == "__main__":
    main()
