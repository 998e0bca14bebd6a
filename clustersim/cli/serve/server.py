"""The app's server. It holds no state: each request is one process, which lives while its client listens."""

import json
import multiprocessing
import os
import re
import signal
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from threading import Thread
from typing import Any

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import HTMLResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clustersim.cli.serve import DEFAULT_PORT
from clustersim.cli.serve.answers import Event, Request, work
from clustersim.cli.serve.form import PASTED, VIEWS, fields
from clustersim.report.html.render import asset, render_app
from clustersim.spec import limits
from clustersim.spec.errors import InputError, reason_for, require

_LOOPBACK = "127.0.0.1"
# Any port, as a tunnel may bring it to another. A name that only resolves here could be anybody's.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "style-src-attr 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_ASSETS = {
    "app.js": "text/javascript",
    "timeline.js": "text/javascript",
    "app.css": "text/css",
    "parts.css": "text/css",
}
_RUNS_AT_ONCE, _STUDIES_AT_ONCE = 4, 3
_POLL_S = 0.25
_LONGEST_SOCKET_FOLDER = 70  # a socket's path may have 103 bytes, of which multiprocessing takes 32
_LOADING = "Loading. The very first start also compiles the event loop, in about a minute"
_TOO_LARGE = f"the request is past the limit of {limits.REQUEST_BYTES >> 20} MiB; use the command line"


def serve(port: int = DEFAULT_PORT) -> None:
    """Serve the app on the loopback address until interrupted, and print its URL. Port 0 picks a free one.

    It starts processes, so a script must call it under `if __name__ == "__main__":`.
    """
    require(0 <= port < 2**16, "port", f"must be from 0 to 65535, not {port}")
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as failure:
        raise InputError(
            "port", f"cannot listen on {port}: {reason_for(failure).partition(' (')[0]}; try 0"
        ) from None
    with listener, suppress(KeyboardInterrupt), _worker_processes() as processes:
        app = _guarded(_App(processes).routes())
        config = uvicorn.Config(app, log_level="critical", lifespan="off", timeout_graceful_shutdown=1)
        print(f"http://{_LOOPBACK}:{listener.getsockname()[1]}/", flush=True)
        print("Open that in a browser. Ctrl-C stops it.", file=sys.stderr)
        uvicorn.Server(config).run([listener])


@contextmanager
def _worker_processes() -> Iterator[Any]:
    """A multiprocessing context, of which no process outlives the block."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        yield multiprocessing.get_context("spawn")
        return
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(["clustersim.cli.serve.warm"])
    scratch = tempfile.gettempdir()
    tempfile.tempdir = scratch if len(os.fsencode(scratch)) <= _LONGEST_SOCKET_FOLDER else "/tmp"
    try:
        forkserver.ensure_running()
    finally:
        tempfile.tempdir = scratch
    try:
        yield multiprocessing.get_context("forkserver")
    finally:
        with suppress(OSError):  # there is no public way to stop it
            os.killpg(forkserver._forkserver._forkserver_pid, signal.SIGKILL)  # type: ignore[attr-defined]


def _guarded(app: ASGIApp) -> ASGIApp:
    """Keeps other sites' pages from using the app through the user's browser."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        host, answering = headers.get("host", ""), app
        if not _OWN_HOST.fullmatch(host) or headers.get("origin", f"http://{host}") != f"http://{host}":
            answering = PlainTextResponse("the app answers only its own pages, at its own address", 403)
        elif int(headers.get("content-length", 0)) > limits.REQUEST_BYTES:
            answering = PlainTextResponse(_TOO_LARGE, 413)
        await answering(scope, receive, with_headers)

    return guard


class _App:
    def __init__(self, processes: Any) -> None:
        self._processes, self._loading = processes, Thread(target=self._await_loading, daemon=True)
        self._loading.start()
        # Studies have places of their own, so that no run ever waits behind one.
        self._places = {False: anyio.Semaphore(_RUNS_AT_ONCE), True: anyio.Semaphore(_STUDIES_AT_ONCE)}

    def _await_loading(self) -> None:
        """A process starts only once all is loaded. A request could not be cancelled in that wait."""
        with suppress(EOFError, OSError):  # the server has been stopped
            self._processes.Process().start()

    def routes(self) -> Starlette:
        page = HTMLResponse(render_app(views=VIEWS, fields=list(fields().values()), pasted=PASTED))
        files = (
            Route(f"/{name}", Response(asset(name), media_type=kind), methods=["GET"])
            for name, kind in _ASSETS.items()
        )
        return Starlette(
            routes=[
                Route("/", page, methods=["GET"]),
                *files,
                Route("/answer", self._answer, methods=["POST"]),
            ]
        )

    async def _answer(self, http: HttpRequest) -> Response:
        """A line of JSON for each event. Closing the connection cancels the work."""
        if http.headers.get("content-type", "").partition(";")[0] != "application/json":
            raise HTTPException(415, "send JSON")
        body = b""
        with suppress(ClientDisconnect):
            async for chunk in http.stream():
                if len(body := body + chunk) > limits.REQUEST_BYTES:
                    raise HTTPException(413, _TOO_LARGE)
        lines = (json.dumps(event) + "\n" async for event in self._events(_parsed(body)))
        return StreamingResponse(lines, media_type="application/x-ndjson")

    async def _events(self, request: Request) -> AsyncIterator[Event]:
        while self._loading.is_alive():
            yield {"progress": {"label": _LOADING, "done": 0, "total": 0}}
            await anyio.sleep(_POLL_S)
        if not (place := self._places[request.is_long]).value:
            yield {"progress": {"label": "Waiting for other work", "done": 0, "total": 0}}
        async with place:
            receiver, sender = self._processes.Pipe(duplex=False)
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, receiver:
                process = self._processes.Process(target=work, args=(request, folder, sender))
                try:
                    with sender:
                        await anyio.to_thread.run_sync(process.start)
                    while not (event := await anyio.to_thread.run_sync(_next_event, receiver)).keys() - {
                        "progress"
                    }:
                        yield event
                    yield event
                finally:
                    if process.pid:
                        process.kill()
                        process.join()


def _next_event(receiver: Connection) -> Event:
    """Empty if none comes soon. Sending even that shows whether the client still listens."""
    try:
        return dict(receiver.recv()) if receiver.poll(_POLL_S) else {}
    except EOFError:
        problem = "the simulation stopped, perhaps for want of memory; its terminal may say more"
        return {"error": {"field": "", "message": problem}}


def _parsed(body: bytes) -> Request:
    try:
        given = json.loads(body)
        request = Request(given["view"], dict(given["form"]), given.get("trace") is True)
    except (ValueError, TypeError, KeyError, RecursionError):
        raise HTTPException(400, "send an object with a view and a form") from None
    if not all(isinstance(each, str) and "\0" not in each for each in (request.view, *request.form.values())):
        raise HTTPException(400, "a form's values are text")
    return request
