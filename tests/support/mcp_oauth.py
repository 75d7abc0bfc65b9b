"""An MCP server that requires OAuth, with its own authorization server: `python -m tests.support.mcp_oauth LOG`."""

import base64
import hashlib
import socket
import sys
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

listener = socket.create_server(("127.0.0.1", 0))
ORIGIN = f"http://127.0.0.1:{listener.getsockname()[1]}"
CLIENT_CREDENTIALS = f"Basic {base64.b64encode(b'service:right').decode()}"
valid_tokens, code_challenges = set(), set()


async def get_resource_metadata(request):
    return JSONResponse({"resource": f"{ORIGIN}/mcp", "authorization_servers": [ORIGIN], "scopes_supported": ["use"]})


async def get_issuer_metadata(request):
    endpoints = {"authorization": "authorize", "token": "token", "registration": "register"}
    return JSONResponse(
        {
            "issuer": ORIGIN,
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
            "grant_types_supported": ["authorization_code", "refresh_token", "client_credentials"],
            "token_endpoint_auth_methods_supported": ["none", "client_secret_basic"],
            **{f"{name}_endpoint": f"{ORIGIN}/{path}" for name, path in endpoints.items()},
        }
    )


async def register_client(request):
    return JSONResponse(await request.json() | {"client_id": "registered"}, 201)


async def authorize_client(request):
    query = request.query_params
    code_challenges.add(query["code_challenge"])
    return RedirectResponse(f"{query['redirect_uri']}?{urlencode({'code': 'code', 'state': query['state']})}", 302)


async def issue_token(request):
    form = dict(parse_qsl((await request.body()).decode()))
    digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
    is_valid = {
        "authorization_code": base64.urlsafe_b64encode(digest).decode().rstrip("=") in code_challenges,
        "refresh_token": form.get("refresh_token") == "refresh",
        "client_credentials": request.headers.get("authorization") == CLIENT_CREDENTIALS,
    }[form["grant_type"]]
    if not is_valid:
        return JSONResponse({"error": "invalid_client"}, 401)
    with Path(sys.argv[1]).open("a") as log:
        print(form["grant_type"], file=log)
        valid_tokens.add(f"Bearer access-{(number := log.tell())}")
    return JSONResponse({"access_token": f"access-{number}", "token_type": "Bearer", "refresh_token": "refresh"})


async def handle_mcp_request(request):
    if request.headers.get("authorization") not in valid_tokens:
        challenge = f'Bearer resource_metadata="{ORIGIN}/.well-known/oauth-protected-resource"'
        return Response(status_code=401, headers={"www-authenticate": challenge})
    message = await request.json()
    if "id" not in message:
        return Response(status_code=202)
    if message["method"] == "tools/call":
        valid_tokens.clear()
    info = {"name": "protected", "version": "1"}
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info},
        "tools/list": {"tools": [{"name": "revoke", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "revoked"}]},
    }.get(message["method"], {})
    return JSONResponse({"jsonrpc": "2.0", "id": message["id"], "result": result})


ROUTES = [
    Route("/.well-known/oauth-protected-resource{path:path}", get_resource_metadata),
    Route("/.well-known/oauth-authorization-server", get_issuer_metadata),
    Route("/register", register_client, methods=["POST"]),
    Route("/authorize", authorize_client),
    Route("/token", issue_token, methods=["POST"]),
    Route("/mcp", handle_mcp_request, methods=["POST"]),
]
print(f"{ORIGIN}/mcp", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(Starlette(routes=ROUTES), log_level="critical")).run([listener])
