"""The page's server. It answers only this machine, and only requests that carry its token."""

import secrets
import socket
from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import Any

from flask import Flask, Response, abort, jsonify, request
from werkzeug.exceptions import HTTPException
from werkzeug.serving import WSGIRequestHandler, make_server

from unshift.errors import UnshiftError
from unshift.labelling.session import Session

_LOOPBACK = "127.0.0.1"
_SIDES = {"example": 160, "image": 400, "large": 2000}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Quiet(WSGIRequestHandler):
    def log_request(self, *_: Any, **__: Any) -> None:
        """Each path holds the token."""


def listen(port: int) -> socket.socket:
    """Call it before the slow work. Port 0 is any free one."""
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise UnshiftError(f"The port {port} is in use or not allowed; choose another with --port.") from error


def serve(session: Session, listener: socket.socket, on_ready: Callable[[str], None]) -> None:
    """Until the user finishes on the page, or presses Ctrl-C. `on_ready` is given the link."""
    token, port = secrets.token_urlsafe(24), listener.getsockname()[1]
    app = make_app(session, token, lambda: server.shutdown())
    server = make_server(_LOOPBACK, port, app, threaded=True, request_handler=_Quiet, fd=listener.fileno())
    on_ready(f"http://{_LOOPBACK}:{port}/{token}/")
    server.serve_forever()


def make_app(session: Session, token: str, stop: Callable[[], None]) -> Flask:
    app = Flask(__name__, static_folder=Path(__file__).with_name("page"), static_url_path=f"/{token}")
    app.config["MAX_CONTENT_LENGTH"] = 2**16
    lock, tab = Lock(), ""

    @app.before_request
    def guard() -> None:
        # The port may be another at the near end of a tunnel. A name that only resolves to us is some other site's.
        local = request.host.partition(":")[0] in (_LOOPBACK, "localhost")
        origin = request.headers.get("Origin", "" if request.method == "POST" else f"http://{request.host}")
        given = request.path[1:].partition("/")[0]
        if not (
            local and origin == f"http://{request.host}" and secrets.compare_digest(given.encode(), token.encode())
        ):
            abort(
                403, "Open the link that unshift label printed last, on the machine where it runs or through a tunnel."
            )

    @app.after_request
    def secure(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(UnshiftError)
    @app.errorhandler(HTTPException)
    def explain(error: Exception) -> Response:
        text, code = (error.description, error.code) if isinstance(error, HTTPException) else (str(error), 400)
        return Response((text or "").encode(errors="backslashreplace"), code, mimetype="text/plain")

    @app.get(f"/{token}/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get(f"/{token}/<any(example, image, large):kind>/<int:index>")
    def picture(kind: str, index: int) -> Response:
        return Response(session.picture(index, _SIDES[kind], example=kind == "example"), mimetype="image/png")

    @app.post(f"/{token}/<any(open, answer, undo, next, finish):action>")
    def act(action: str) -> Response:
        nonlocal tab
        body, more = request.get_json(), {}
        if not isinstance(body, dict):
            abort(400)
        with lock:
            if action == "open":
                tab = secrets.token_hex(8)
            elif not tab or body.get("tab") != tab:
                abort(409, "The page is now open in another tab, so that was not saved. Reload to go on here.")
            elif action == "answer":
                if not (isinstance(body.get("index"), int) and isinstance(body.get("label"), str)):
                    abort(400)
                session.answer(body["index"], body["label"])
            elif action == "undo":
                more = {"undone": session.undo()}
            else:
                session.advance()
            response = jsonify(session.state() | more | {"tab": tab})
        if action == "finish":
            response.call_on_close(stop)
        return response

    return app
