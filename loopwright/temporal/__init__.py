"""Running a workflow on Temporal: control flow in a Temporal workflow, and each leaf an activity on any worker."""

from loopwright.core.base import extras

extras.require("temporal", "temporalio")

from loopwright.temporal.connecting import connect
from loopwright.temporal.following import RemoteRun
from loopwright.temporal.host import Host
from loopwright.temporal.remote import Remote
from loopwright.temporal.wire import PayloadTooLarge

__all__ = ["Host", "PayloadTooLarge", "Remote", "RemoteRun", "connect"]
