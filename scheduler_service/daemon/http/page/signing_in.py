"""Lets a browser trade a token for a cookie, which only the page accepts.

The cookie is a date that is signed with the token's digest. Nothing is stored, so every worker can
check it, and it stops working when its token is withdrawn.
"""

from hashlib import sha256
from typing import Any
from urllib.parse import quote

from itsdangerous import TimestampSigner
from litestar import Request, Response, post
from litestar.connection import ASGIConnection
from litestar.datastructures import Cookie
from litestar.handlers import BaseRouteHandler
from litestar.response import Redirect

from scheduler_service.daemon.http import tokens
from scheduler_service.daemon.http.page.rendering import address_of, page

COOKIE = "scheduler_session"
SESSION_SECONDS = 12 * 3600  # This covers one shift.
_MOST_FORM_BYTES = 256 * 1024  # The form holds a token and one address.


def _signer(keys: list[bytes]) -> TimestampSigner:
    return TimestampSigner(keys, salt=COOKIE, key_derivation="hmac", digest_method=sha256)


async def require_reader(
    connection: ASGIConnection[Any, Any, Any, Any], _: BaseRouteHandler
) -> None:
    """Refuse a request that has neither a valid cookie nor a valid bearer token."""
    keys, cookie = connection.app.state.tokens.digests, connection.cookies.get(COOKIE)
    if not (keys and cookie and _signer(keys).validate(cookie, SESSION_SECONDS)):
        tokens.require_token(connection)


def ask(request: Request[Any, Any, Any], _: Exception) -> Response[str]:
    """Show the form in place of the view that was asked for, and return to that view after it."""
    has_ended = COOKIE in request.cookies
    trouble = "Your session has ended, or its token was withdrawn." if has_ended else None
    return _form(request, address_of(request), trouble)


def _form(request: Request[Any, Any, Any], wanted: str, trouble: str | None) -> Response[str]:
    reply = page(request, "sign_in", 401, wanted=wanted, trouble=trouble)
    reply.set_header("WWW-Authenticate", "Bearer")
    return reply


@post("/sign-in", request_max_body_size=_MOST_FORM_BYTES)
async def sign_in(request: Request[Any, Any, Any]) -> Response[Any]:
    form = await request.form()
    token, wanted = str(form.get("token", "")).strip(), str(form.get("wanted", ""))
    if not request.app.state.tokens.holder(token):
        return _form(request, wanted, "That token is not valid.")
    signed = _signer([tokens.digest_of(token)]).sign("reader").decode()
    return _redirect(request, wanted, signed, SESSION_SECONDS)


@post("/sign-out")
async def sign_out(request: Request[Any, Any, Any]) -> Response[Any]:
    return _redirect(request, "", "", 0)


def _redirect(request: Request[Any, Any, Any], wanted: str, signed: str, seconds: int) -> Redirect:
    cookie = Cookie(
        key=COOKIE,
        value=signed,
        max_age=seconds,
        httponly=True,
        samesite="lax",  # With "strict", a link in a chat would ask for the token again.
        secure=request.scope["scheme"] == "https",
    )
    # After "./", whatever the form holds is a path on this server.
    return Redirect("./" + quote(wanted, safe="?&=%+"), status_code=303, cookies=[cookie])
