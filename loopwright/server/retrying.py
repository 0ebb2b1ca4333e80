"""Reading `retry_failed` from a request.

Clients rely on a stray query parameter or body being passed over. This one never is: a run that only replayed would
look as if it had been retried.
"""

import re

from fastapi import Request
from pydantic import ValidationError

from loopwright.core.base.errors import UsageError
from loopwright.server.shapes import Resume

RESUME_BODY = {"requestBody": {"content": {"application/json": {"schema": Resume.model_json_schema()}}}}
"""For the OpenAPI document. As a parameter, FastAPI would refuse any other body."""
_NAME = re.compile(rb"retry[-_]?failed", re.IGNORECASE)
_MISPLACED = 'retry_failed goes only in the JSON body of POST /api/runs/ID/resume: send {"retry_failed": true} there'


async def asks_to_retry(request: Request) -> bool:
    """The `retry_failed` of a request to resume."""
    if not _NAME.search(body := await request.body()):
        return False
    try:
        return Resume.model_validate_json(body).retry_failed
    except ValidationError:
        raise UsageError(f"{_MISPLACED}, with nothing else") from None


async def refuse_misplaced(request: Request) -> None:
    """Refuse `retry_failed` in a query, or in a body that the route would not read."""
    route = request.scope["route"]
    reads_body = route.body_field is not None or route.openapi_extra == RESUME_BODY
    unread = [*map(str.encode, request.query_params), b"" if reads_body else await request.body()]
    if any(map(_NAME.search, unread)):
        raise UsageError(_MISPLACED)
