"""A support chat. From this folder: LOOPWRIGHT_MODEL=ollama:qwen3 uvicorn app:app --workers 2"""

import json
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI
from fastapi.responses import JSONResponse, StreamingResponse

from loopwright import LlmAgent, RunFailed, UsageError, tool
from loopwright.events import RunFinished, TextDelta
from loopwright.store import open_store


@tool(needs_approval=True)
def refund(order: str, ctx) -> str:
    """Refund an order."""
    ctx.state.append("refunded", order)
    return f"Order {order} is refunded."


billing = LlmAgent(name="billing", description="Handles refunds.", tools=[refund], handoffs=["triage"])
triage = LlmAgent(name="triage", instructions="You greet a shop's customers, and help them.", handoffs=[billing])
store, shown = open_store("support.db"), [TextDelta, RunFinished]
app = FastAPI(exception_handlers={UsageError: lambda _, error: JSONResponse({"error": str(error)}, 409)})


async def sent(customer: str, message: Annotated[str, Body(embed=True)]):
    async with triage.stream(message, store=store, session=customer, only=shown) as run:
        yield run


async def answered(customer: str, answers: dict[str, bool]):
    async with triage.stream_resume(store.session(customer).run_id, store=store, answers=answers, only=shown) as run:
        yield run


async def lines(run):
    with suppress(RunFailed):  # the last line has said so
        async for event in run:
            if isinstance(event, TextDelta):
                yield json.dumps({"text": event.text}) + "\n"
            else:
                pending = {question.id: question.input for question in event.result.pending}
                yield json.dumps({"status": event.result.status, "pending": pending}) + "\n"


@app.post("/chat/{customer}")
async def chat(run: Annotated[Any, Depends(sent)]):
    return StreamingResponse(lines(run), media_type="application/x-ndjson")


@app.post("/approve/{customer}")
async def approve(run: Annotated[Any, Depends(answered)]):
    return StreamingResponse(lines(run), media_type="application/x-ndjson")
