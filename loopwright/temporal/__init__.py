"""Running a workflow on Temporal: control flow in a Temporal workflow, and each leaf an activity on any worker."""

from loopwright.core.base import extras

extras.require("temporal", "temporalio")

from loopwright.temporal.client import Remote
from loopwright.temporal.connection import connect
from loopwright.temporal.payloads import PayloadTooLarge
from loopwright.temporal.remote_run import RemoteRun
from loopwright.temporal.worker import Host

__all__ = ["Host", "PayloadTooLarge", "Remote", "RemoteRun", "connect"]
