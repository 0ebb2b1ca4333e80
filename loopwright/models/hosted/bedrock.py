"""What Pydantic AI leaves to the owner of a Bedrock client: its retries and its connections."""

from __future__ import annotations

from typing import Any


def uses_boto(model: Any) -> bool:
    """Whether `model` has a client of boto3's. Some of Bedrock's models use another maker's SDK."""
    return type(getattr(model, "client", None)).__module__ == "botocore.client"


def without_retries(model: Any) -> Any:
    """The client of `model`, which from now on sends each request once."""
    model.client.meta.events.register_first("needs-retry.bedrock-runtime", lambda **_: False)
    return model.client


async def close(client: Any) -> None:
    """Close the connections of `client`."""
    client.close()
