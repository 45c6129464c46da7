"""The app that serves the API and the page."""

from litestar import Litestar
from litestar.datastructures import State

from scheduler_service.daemon.calls import Calls
from scheduler_service.daemon.http import api, page, problems
from scheduler_service.daemon.http.tokens import Tokens
from scheduler_service.manager import Manager


def create(manager: Manager, tokens: Tokens, calls: Calls | None = None) -> Litestar:
    """Return the app. Its handlers find the manager, tokens and dispatcher in its ``state``.

    A worker passes the ``calls`` that the API shares with RPC.
    """
    dispatcher = api.Dispatcher(calls or Calls(manager))
    return Litestar(
        [api.router(dispatcher), page.router()],
        state=State({"manager": manager, "tokens": tokens, "dispatcher": dispatcher}),
        exception_handlers={Exception: problems.reply},
        openapi_config=None,
        logging_config=None,
    )
