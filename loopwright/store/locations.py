"""Telling a database's URL from a file's path, and showing either without a password."""

from __future__ import annotations

import os
import re
from urllib.parse import unquote

from loopwright.core.base.errors import UsageError

Location = str | os.PathLike[str]

# `Path` turns a URL's two slashes into one.
_ANY_URL = re.compile(r"\s*([a-z][\w+.-]+://|postgres(ql)?:[/\\])", re.IGNORECASE)
_POSTGRES = re.compile(r"(postgres(?:ql)?://)(?:([^:@/?]*)(?::[^@/?]*)?@)?([^@?]*)(?:\?([^@]*))?")
_SECRETS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")


def is_url(location: Location) -> bool:
    """Whether `location` was meant as a URL, of any database. It may then hold a password."""
    return _ANY_URL.match(os.fspath(location)) is not None


def without_password(location: Location) -> str:
    """`location` as it may be shown. Refuse a URL in which the password cannot be told from the rest."""
    if not is_url(location):
        return os.fspath(location)
    if (parts := _POSTGRES.fullmatch(os.fspath(location))) is None:
        raise bad_url()
    scheme, user, place, query = parts.groups("")
    kept = "&".join(pair for pair in query.split("&") if unquote(pair.partition("=")[0]) not in _SECRETS)
    return f"{scheme}{user and f'{user}@'}{place}{kept and f'?{kept}'}"


def bad_url() -> UsageError:
    """The error for a URL that cannot be read. It quotes none of it, since any part might be the password."""
    return UsageError(
        "The store's URL must be a string like postgresql://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=require. "
        "Percent-encode any of @ / ? & = % and spaces within a part, or give the password in PGPASSWORD."
    )
