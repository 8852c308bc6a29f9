"""Passwords and signed queries that were typed inside URLs. They are taken out, and stay in this process.

Everything else handles the clean URL, so no task, manifest or message can hold a secret.
"""

import hashlib
import json
import os
import re
from typing import Any
from urllib.parse import unquote

# Digits and a slash after the colon are a port. S3 has none, and a secret key may well start so.
_COLON = r"(?:(?<=s3://)|(?<=s3a://))[^/@\s:]*:(?!:)|[^/@\s:]*:(?!\d+/|:)"
# Outside HTTP, a name without a password is part of the address, as in abfs://container@account.
_LOGIN = re.compile(
    rf"(?!zip:)(?P<scheme>\w+://)(?P<login>(?:{_COLON}).*?|(?:(?<=http://)|(?<=https://))[^/@:]*)"
    r"@(?P<rest>[^/@]*(?:/.*)?)"
)
_QUERY = re.compile(r"(https?://[^?]*\?)(?!pottics-)(.+)")

_logins: dict[str, dict[str, str]] = {}  # by host: each login, and the first URL that it came with
_queries: dict[str, str] = {}  # by the handle that stands in for each


def redact(text: str) -> str:
    """`text` without the passwords and signed queries of its URLs."""
    text = re.sub(rf"(?<=://)(?<!zip://)(?:(?:{_COLON})\S*|[^/@\s:]*)@", "", text)
    return re.sub(r"(https?://[^?\s]*)\?\S*", r"\1", text)


def detach(url: str) -> str:
    """The URL without its secrets, which are kept for `attach`."""
    return "::".join(map(_detach, url.split("::"))) if "@" in url or "?" in url else url


def _detach(url: str) -> str:
    if match := _QUERY.fullmatch(url):  # a handle, since two files may differ only in their queries
        handle = f"pottics-{hashlib.sha256(match[2].encode()).hexdigest()[:16]}"
        _queries[handle], url = match[2], match[1] + handle
    if match := _LOGIN.fullmatch(url):
        url = match["scheme"] + match["rest"]
        known = _logins.setdefault(_host(url), {})
        _logins[_host(url)] = {match["login"]: known.pop(match["login"], url)} | known  # the newest wins ties
    return url


def attach(url: str) -> tuple[str, dict[str, Any]]:
    """The URL and the options with which fsspec opens a detached one."""
    parts, options = url.split("::"), {}
    for at, part in enumerate(parts):
        address, _, handle = part.rpartition("?")
        if handle in _queries:
            parts[at] = f"{address}?{_queries[handle]}"
        if known := _logins.get(_host(part)):
            login = max(known, key=lambda login: len(os.path.commonprefix([known[login], part])))  # noqa: RUF071
            scheme = part.partition("://")[0]
            if scheme in ("s3", "s3a"):  # s3fs reads no keys from URLs
                options[scheme] = dict(zip(("key", "secret"), map(unquote, login.split(":", 1)), strict=True))
            else:
                parts[at] = parts[at].replace("://", f"://{login}@", 1)
    return "::".join(parts), options if parts[1:] else next(iter(options.values()), {})


def _host(url: str) -> str:
    return "/".join(url.split("/", 3)[:3])


def dump() -> str:
    """The secrets as text for `restore`. Only our own worker processes get it, through a pipe."""
    return json.dumps([_logins, _queries])


def restore(dumped: str) -> None:
    logins, queries = json.loads(dumped)
    _logins.update(logins)
    _queries.update(queries)
