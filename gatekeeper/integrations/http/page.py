"""The approval page. Its files are static, and it fetches all data through the API."""

from importlib.resources import files

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_SCRIPTS = ("page.js", "api.js", "card.js", "text.js")
_HEADERS = {
    "content-security-policy": _CONTENT_SECURITY_POLICY,
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


def create_routes() -> list[Route]:
    """Return the routes that serve the approval page's HTML, CSS and scripts."""
    return [
        _create_static_route("/", "page.html", "text/html"),
        _create_static_route("/page.css", "page.css", "text/css"),
        *(_create_static_route(f"/{name}", name, "text/javascript") for name in _SCRIPTS),
    ]


def _create_static_route(path: str, file_name: str, media_type: str) -> Route:
    content = files(__package__).joinpath("static", file_name).read_bytes()

    async def serve_file(request: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=media_type)

    return Route(path, serve_file)
