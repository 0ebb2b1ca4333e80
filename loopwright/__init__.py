"""Compose loops, sequences and parallel branches of functions and LLM agents."""

from typing import TYPE_CHECKING

from loopwright.core.api.agent import AgentLike, Approval, BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.api.streaming import RunStream
from loopwright.core.api.waking import wake, wake_sync
from loopwright.core.base.errors import (
    InvalidAnswer,
    LoopwrightError,
    RunConflict,
    RunFailed,
    StateConflict,
    StoreError,
    UnknownRun,
    UnstorableValue,
    UsageError,
    WorkflowChanged,
)
from loopwright.core.base.interrupts import StepFailed
from loopwright.core.base.lazy import PROVIDERS, lazy_exports
from loopwright.core.base.media import Media
from loopwright.core.base.results import LoopResult, PassedError, Pending, Result
from loopwright.core.base.usage import Usage
from loopwright.core.definitions.retry import Retry
from loopwright.core.execution.records import Records
from loopwright.core.loops.iterations import Iterations
from loopwright.core.strategies.loop import Loop
from loopwright.workflows.branch import BranchAgent
from loopwright.workflows.function import FunctionAgent
from loopwright.workflows.human import HumanAgent
from loopwright.workflows.loop import LoopAgent
from loopwright.workflows.map import MapAgent
from loopwright.workflows.parallel import ParallelAgent
from loopwright.workflows.sample import SampleAgent
from loopwright.workflows.sequential import SequentialAgent
from loopwright.workflows.wait import WaitAgent

__all__ = [
    "AgentLike",
    "Approval",
    "BaseAgent",
    "BranchAgent",
    "Context",
    "FunctionAgent",
    "HumanAgent",
    "InvalidAnswer",
    "Iterations",
    "LlmAgent",
    "Loop",
    "LoopAgent",
    "LoopResult",
    "LoopwrightError",
    "MapAgent",
    "Media",
    "ParallelAgent",
    "PassedError",
    "Pending",
    "Records",
    "Result",
    "Retry",
    "RunConflict",
    "RunFailed",
    "RunStream",
    "SampleAgent",
    "SequentialAgent",
    "StateConflict",
    "StepFailed",
    "StoreError",
    "UnknownRun",
    "UnstorableValue",
    "Usage",
    "UsageError",
    "WaitAgent",
    "WorkflowChanged",
    "as_agent",
    "load",
    "needs_tools",
    "read_data",
    "register",
    "tool",
    "wake",
    "wake_sync",
]

# Every import that runs up the layers, each made on first use. A family of definitions is listed by its base class.
PROVIDERS.update(
    {
        "BaseAgent": ["loopwright.llm"],
        "Condition": ["loopwright.conditions.judge", "loopwright.llm"],
        "Guard": ["loopwright.guards"],
        "Toolset": ["loopwright.tools"],
        "default store": ["loopwright.store"],
        "stored classes": ["loopwright.conditions.judge", "loopwright.llm"],
    }
)

if TYPE_CHECKING:
    from loopwright.declarative import load, read_data, register
    from loopwright.interop import as_agent
    from loopwright.llm import LlmAgent, needs_tools, tool
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        dict.fromkeys(("load", "read_data", "register"), "loopwright.declarative")
        | dict.fromkeys(("LlmAgent", "needs_tools", "tool", "llm"), "loopwright.llm")
        | {"as_agent": "loopwright.interop", "models": "loopwright.models"},
    )
