"""What stands before every route: the token, and the checks that keep other sites out."""

import base64
import secrets
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fc_tf.serve.settings import TOKEN_VARIABLE, is_loopback

_HEADERS = {
    # No other site may frame a page, hold its window, or load an answer as an image or a script.
    "X-Frame-Options": "DENY",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass
class Guard:
    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (refusal or self.app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if _is_from_another_site(scope["method"], headers):
            return JSONResponse({"detail": "pages of other sites may not use this service"}, 403)
        # A site can point its own name at this machine. It is then the same origin, but it has
        # neither a loopback name nor the token.
        if not self.token and not is_loopback(_host_name(headers)):
            detail = f"ask for localhost or 127.0.0.1; any other name needs {TOKEN_VARIABLE} set"
            return JSONResponse({"detail": detail}, 403)
        is_open = not self.token or scope["path"] == "/health"
        if is_open or secrets.compare_digest(_sent_token(headers), self.token.encode()):
            return None
        detail = "send the header 'Authorization: Bearer TOKEN', or the token as the password"
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": 'Basic realm="fc_tf"'})


def _is_from_another_site(method: str, headers: Headers) -> bool:
    """Browsers say so, in headers that a page cannot set. Other programs send neither."""
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site is None:  # Browsers send it only to loopback and over HTTPS.
        return origin is not None and origin.partition("://")[2] != headers.get("host")
    follows_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return site not in ("same-origin", "none") and not follows_link


def _host_name(headers: Headers) -> str:
    try:
        return urlsplit(f"//{headers.get('host', '')}").hostname or ""
    except ValueError:
        return ""


def _sent_token(headers: Headers) -> bytes:
    """A browser asks its user for Basic's password, so the token is in no address or cookie."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return credentials.strip().encode() if scheme.lower() == "bearer" else b""
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
