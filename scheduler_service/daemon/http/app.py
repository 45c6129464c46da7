"""The app that serves the API and the page."""

from litestar import Litestar
from litestar.datastructures import State

from scheduler_service.daemon.calls import Calls
from scheduler_service.daemon.http import api, problems
from scheduler_service.daemon.http.tokens import Tokens
from scheduler_service.manager import Manager


def create(manager: Manager, tokens: Tokens, calls: Calls | None = None) -> Litestar:
    """Return the app. Its handlers find the manager and the tokens in its ``state``.

    A worker passes the ``calls`` that the API shares with RPC.
    """
    return Litestar(
        [api.router(calls or Calls(manager))],
        state=State({"manager": manager, "tokens": tokens}),
        exception_handlers={Exception: problems.reply},
        openapi_config=None,
        logging_config=None,
    )
