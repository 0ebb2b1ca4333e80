"""Measure one workload in this process, and print the figure as JSON.

    python -m benchmarks.measure loopwright loop 10000

Peers run this in their own environment, so it needs only the standard library, and the
OpenTelemetry SDK for a traced workload.
"""

import argparse
import asyncio
import contextlib
import gc
import importlib
import importlib.metadata
import json
import os
import socket
import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

NO_ANALYTICS = {
    "AGENT_FRAMEWORK_FEATURE_MASK_DISABLED": "true",
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "AGNO_TELEMETRY": "false",
    "BURR_TELEMETRY_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "ENABLE_INSTRUMENTATION": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_DISABLE_PLUGINS": "__all__",
}


@contextlib.contextmanager
def seconds(figures):
    gc.collect()
    started = time.perf_counter()
    yield
    figures.append(time.perf_counter() - started)


@contextlib.contextmanager
def peak_bytes(figures):
    # Not peak RSS: a child inherits its launcher's, which would hide any growth below it.
    gc.collect()
    tracemalloc.start()
    yield
    figures.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()


METERS = {"seconds": seconds, "peak_bytes": peak_bytes}


def forbid_network():
    """Refuse every connection, and return the list of attempts."""
    attempts = []

    def refuse(*args, **kwargs):
        attempts.append(args)
        raise OSError("the benchmarks run offline")

    socket.getaddrinfo = socket.socket.connect = socket.socket.connect_ex = refuse
    return attempts


def start_tracing():
    """Batch spans into an exporter that drops them. Return a function that counts those since its last call."""
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

    batches = []

    class Drop(SpanExporter):
        def export(self, spans):
            batches.append(len(spans))
            return SpanExportResult.SUCCESS

    def count():
        provider.force_flush()
        total, batches[:] = sum(batches), []
        return total

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(Drop(), max_queue_size=1 << 20))
    trace.set_tracer_provider(provider)
    return count


async def measure(framework, workload, steps, meter):
    """A workload builds its agent, runs it under `measured`, and returns how many steps it saw."""
    attempts = forbid_network()  # only now, because on Windows the event loop connects to itself as it starts
    module = importlib.import_module(f"benchmarks.workloads.{framework}")
    count_spans = start_tracing() if workload.endswith("_traced") else None
    figures = []
    for size in (3, steps):  # the first pass pays for lazy imports
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            done = await getattr(module, workload)(size, measured=meter(figures))
            stored = sum(file.stat().st_size for file in Path().rglob("*") if file.is_file())
        assert done == size, f"{framework} did {done} steps of {size}"
        assert count_spans is None or count_spans() >= size, f"{framework} made fewer spans than steps"
    assert not attempts, f"{framework} tried to use the network: {attempts}"
    name = f"{module.NAME} {importlib.metadata.version(module.PACKAGE)}" if module.PACKAGE else module.NAME
    return {"name": name, "figure": figures[-1], "stored": stored}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("framework", help="a module in benchmarks/workloads")
    parser.add_argument("workload", help="a function in that module")
    parser.add_argument("steps", type=int)
    parser.add_argument("meter", nargs="?", choices=METERS, default="seconds")
    args = parser.parse_args()

    os.environ.update(NO_ANALYTICS)
    sys.modules["logfire"] = None  # where it is installed, it slows the Pydantic libraries
    warnings.simplefilter("ignore")
    print(json.dumps(asyncio.run(measure(args.framework, args.workload, args.steps, METERS[args.meter]))))


if __name__ == "__main__":
    main()
