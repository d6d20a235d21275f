"""The Flask application of the review page: routes, request validation and error responses."""

from http import HTTPStatus
from typing import Any

from flask import Flask, Response, abort, request
from flask.typing import ResponseReturnValue
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from roadscope.errors import RoadscopeError
from roadscope.reviewing.endpoints import DecisionRequest, ReviewApi

_MAX_REQUEST_BYTES = 10_000
_LOOPBACK_NAMES = ("127.0.0.1", "localhost")
_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(api: ReviewApi, port: int) -> Flask:
    """Return an application that serves `api` to its own page on the loopback `port` only."""
    app = Flask(__name__, static_folder=None)
    app.config["PROVIDE_AUTOMATIC_OPTIONS"] = False
    app.url_map.merge_slashes = False
    allowed_hosts = {f"{name}:{port}" for name in _LOOPBACK_NAMES}

    @app.before_request
    def check_request() -> None:
        # The Host check prevents DNS rebinding, and the Origin check cross-site form posts.
        host = request.headers.get("Host", "").lower()
        page_origin = f"http://{host}"
        if host not in allowed_hosts or request.headers.get("Origin", page_origin) != page_origin:
            abort(HTTPStatus.FORBIDDEN)
        if request.method == "POST":
            _check_json_body()

    @app.get("/")
    def get_page() -> bytes:
        return api.render_review_page().encode(errors="replace")  # names may not be valid UTF-8

    @app.get("/frames/<int:frame_index>")
    def get_frame_info(frame_index: int) -> dict[str, Any]:
        return api.get_frame_info(frame_index)

    @app.get("/frames/<int:frame_index>.jpg")
    def get_frame_image(frame_index: int) -> Response:
        return Response(api.read_frame_jpeg(frame_index), mimetype="image/jpeg")

    @app.get("/crops/<path:defect_id>")
    def get_crop(defect_id: str) -> Response:
        return Response(api.read_crop_jpeg(defect_id), mimetype="image/jpeg")

    @app.post("/decide")
    def post_decision() -> dict[str, Any]:
        body = request.stream.read(request.content_length or 0)
        return api.record_decision(DecisionRequest.model_validate_json(body))

    @app.post("/undo")
    def post_undo() -> dict[str, Any]:
        return api.undo_last_step()

    for error_type in (RoadscopeError, ValidationError, OSError):
        app.register_error_handler(error_type, _handle_request_error)
    app.register_error_handler(HTTPException, _handle_http_error)
    app.after_request(_add_response_headers)
    return app


def _check_json_body() -> None:
    has_valid_length = request.headers.get("Content-Length", "0").isdecimal()
    if request.mimetype != "application/json" or not has_valid_length:
        raise RoadscopeError("The request body must be application/json, with a Content-Length.")
    if (request.content_length or 0) > _MAX_REQUEST_BYTES:
        raise RoadscopeError(f"The request body must have at most {_MAX_REQUEST_BYTES:,} bytes.")


def _handle_request_error(error: Exception) -> ResponseReturnValue:
    return {"error": str(error)}, HTTPStatus.BAD_REQUEST


def _handle_http_error(error: HTTPException) -> ResponseReturnValue:
    """Return `error` as JSON. A known path with another method is reported as not found."""
    is_wrong_method = isinstance(error, MethodNotAllowed)
    status = HTTPStatus.NOT_FOUND if is_wrong_method else HTTPStatus(error.code or 500)
    return {"error": status.phrase}, status


def _add_response_headers(response: Response) -> Response:
    response.headers.update(_RESPONSE_HEADERS)
    return response
