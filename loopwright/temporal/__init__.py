"""Running a workflow on Temporal: control flow in a Temporal workflow, and each leaf an activity on any worker."""

import importlib.util

from loopwright.core.errors import UsageError

if importlib.util.find_spec("temporalio") is None:
    raise UsageError("Temporal's SDK is not installed. Install it with: pip install 'loopwright[temporal]'")

from loopwright.temporal.connecting import connect
from loopwright.temporal.following import RemoteRun
from loopwright.temporal.host import Host
from loopwright.temporal.remote import Remote
from loopwright.temporal.wire import PayloadTooLarge

__all__ = ["Host", "PayloadTooLarge", "Remote", "RemoteRun", "connect"]
