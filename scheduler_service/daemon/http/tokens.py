"""Checks the bearer tokens that callers of the API and readers of the page present."""

import hashlib
import hmac
from collections.abc import Iterable
from typing import Any, NamedTuple

from litestar.connection import ASGIConnection
from litestar.exceptions import NotAuthorizedException


class Holder(NamedTuple):
    """Whoever presents one token. The name, such as ``writer 9f86d0``, is safe to log."""

    name: str
    may_write: bool


class Tokens:
    """The tokens that are valid now. Only their digests are kept."""

    def __init__(self, readers: Iterable[str] = (), writers: Iterable[str] = ()) -> None:
        self.replace(readers, writers)

    def replace(self, readers: Iterable[str], writers: Iterable[str]) -> None:
        self._holders = [
            (digest, Holder(f"{role} {digest[:3].hex()}", role == "writer"))
            for role, tokens in (("reader", readers), ("writer", writers))
            for digest in map(digest_of, tokens)
        ]

    @property
    def digests(self) -> list[bytes]:
        """These are as secret as the tokens, because the page signs its cookies with them."""
        return [known for known, _ in self._holders]

    def holder(self, token: str) -> Holder | None:
        """Return who holds this token, or ``None`` if it is not valid. This takes constant time."""
        given = digest_of(token)
        matches = [holder for known, holder in self._holders if hmac.compare_digest(known, given)]
        return matches[-1] if matches else None


def digest_of(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def require_token(connection: ASGIConnection[Any, Any, Any, Any]) -> Holder:
    """Return the holder of the request's bearer token, or refuse the request."""
    scheme, _space, token = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        trouble = "send a token in the header Authorization, as in: Bearer TOKEN"
    elif holder := connection.app.state.tokens.holder(token.strip()):
        return holder
    else:
        trouble = "the token is in neither [api] reader_tokens nor writer_tokens"
    raise NotAuthorizedException(trouble, headers={"WWW-Authenticate": "Bearer"})
