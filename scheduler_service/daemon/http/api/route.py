"""A route of the API: what it takes and gives, who may call it, and how a call reaches it."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, get_origin

import msgspec
from litestar import Request
from litestar.exceptions import PermissionDeniedException
from litestar.exceptions.http_exceptions import RequestEntityTooLarge
from litestar.handlers import HTTPRouteHandler
from litestar.response.base import ASGIResponse
from oslo_context.context import RequestContext, generate_request_id
from oslo_log import log

from scheduler_service.daemon.calls import OVERLOAD_SECONDS, Calls
from scheduler_service.daemon.http import problems
from scheduler_service.daemon.http.tokens import Holder, require_token
from scheduler_service.exceptions import Unavailable, printable
from scheduler_service.formats import files
from scheduler_service.formats.schema import Document, Name, convert
from scheduler_service.manager import Manager
from scheduler_service.model.late_calls import Sender
from scheduler_service.model.sizes import MAX_REQUEST

LOG = log.getLogger(__name__)

R = TypeVar("R")

PREFIX = "/v1"
REQUEST_ID = "X-Request-Id"
RequestId = Annotated[str, msgspec.Meta(max_length=255, pattern=r"\A[!-~]([ -~]*[!-~])?\Z")]
_LONG_CALLS = 2  # A worker has few children, and large placements need them too.


class NoQuery(Document):
    """The query of a route that takes none."""


@dataclass
class Call:
    """One request, as a route's function sees it. The function may change ``status``."""

    calls: Calls
    request_id: str
    sender: Sender
    holder: Holder
    denial: str | None  # This says why the caller may change nothing.
    status: int
    subject: str  # This is the name in the path, if it has one.
    query: Any
    content: bytes

    @property
    def manager(self) -> Manager:
        return self.calls.manager

    def document(self) -> Any:
        """Parse the body as JSON, whatever type it claims: curl calls everything a form."""
        with files.blaming("the body"):
            return files.parse(self.content or b"{}")

    def require_writer(self) -> None:
        _deny(self.denial)

    def log(self, news: str) -> None:
        """Log what the call did, and whose token it bore."""
        LOG.info("%s (token: %s)", printable(news), self.holder.name)


@dataclass(frozen=True)
class Route:
    """``serve`` runs on a thread, and returns the reply. Its docstring describes the route."""

    method: str
    path: str
    serve: Callable[[Call], Any]
    replies: Mapping[int, Any]  # The type of the reply for each status, with the usual one first.
    body: Any = None
    example: Any = None
    query: type[Document] = NoQuery
    most_bytes: int = MAX_REQUEST
    # A reader may call such a route, so ``serve`` must call ``require_writer`` before any change.
    admits_readers: bool = False
    is_long: bool = False  # The manager does its work in a child process.

    @property
    def name(self) -> str:
        """The route's name in the description and the metrics, which is RPC's if RPC has one."""
        return self.serve.__name__


class Dispatcher:
    """Takes requests from the event loop to their routes, on threads of its own."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._threads = ThreadPoolExecutor(calls.threads, "api")
        self._long_places = asyncio.Semaphore(_LONG_CALLS)

    def handler(self, route: Route) -> HTTPRouteHandler:
        async def handle(request: Request[Any, Any, Any]) -> ASGIResponse:
            holder = require_token(request)  # Litestar would copy a guard for every call.
            given = request.headers.get(REQUEST_ID)
            request_id = convert(given, RequestId, REQUEST_ID) if given else generate_request_id()
            try:
                response = await self._answer(route, request, request_id, holder)
            except Exception as error:
                response = problems.reply(request, error).to_asgi_response(None, request)
            response.headers[REQUEST_ID] = request_id
            return response

        return HTTPRouteHandler(
            route.path.replace("}", ":str}"),
            http_method=route.method,  # type: ignore[arg-type]
            status_code=200,
            request_max_body_size=route.most_bytes,
        )(handle)

    async def _answer(
        self, route: Route, request: Request[Any, Any, Any], request_id: str, holder: Holder
    ) -> ASGIResponse:
        sender, denial = self._calls.sender(request_id), self._denial(holder)
        if route.method != "GET" and not route.admits_readers:
            _deny(denial)
        content = await _content(request, route.most_bytes) if route.body else b""

        def serve() -> ASGIResponse:
            RequestContext(request_id=request_id)  # This labels the log's lines.
            with self._calls.counted(route.name):
                heading = (self._calls, request_id, sender, holder, denial)
                inputs = (_subject(request), _query(request, route.query), content)
                call = Call(*heading, next(iter(route.replies)), *inputs)
                reply = msgspec.json.encode(route.serve(call))
            return ASGIResponse(body=reply, status_code=call.status)

        return await (self.run_long if route.is_long else self.run)(serve)

    def _denial(self, holder: Holder) -> str | None:
        if self._calls.is_read_only:
            return "this is a shadow run, which places nothing and changes nothing"
        return None if holder.may_write else "this needs one of [api] writer_tokens"

    async def run(self, serve: Callable[[], R]) -> R:
        return await asyncio.get_running_loop().run_in_executor(self._threads, serve)

    async def run_long(self, serve: Callable[[], R]) -> R:
        """Long calls wait their turn here, where they hold no thread that a placement needs."""
        try:
            await asyncio.wait_for(self._long_places.acquire(), OVERLOAD_SECONDS)
        except TimeoutError:
            raise Unavailable("other plans or counts are being made: try again later") from None
        try:
            return await self.run(serve)
        finally:
            self._long_places.release()


def _deny(denial: str | None) -> None:
    if denial:
        raise PermissionDeniedException(denial)


async def _content(request: Request[Any, Any, Any], most_bytes: int) -> bytes:
    try:
        return await request.body()
    except RequestEntityTooLarge:
        limit = most_bytes // files.MIB
        raise RequestEntityTooLarge(f"the body is larger than the limit of {limit} MiB") from None


def _subject(request: Request[Any, Any, Any]) -> str:
    return "".join(convert(value, Name, key) for key, value in request.path_params.items())


def _query(request: Request[Any, Any, Any], kind: type[Document]) -> Any:
    """Check the query. A misspelt key is an error, as ``?dryrun=true`` must claim nothing."""
    if not request.scope["query_string"]:
        return kind()
    lists = {f.name for f in msgspec.structs.fields(kind) if get_origin(f.type) is tuple}
    given = {
        key: values if key in lists or len(values) > 1 else values[0]
        for key, values in request.query_params.dict().items()
    }
    return convert(given, kind, "query")
