"""Asking a local server whether it is ready."""

import http.client
import ssl
import urllib.request
from pathlib import Path


def answers(url: str, *, authority: Path | None = None, token: str | None = None) -> bool:
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        handlers: list[urllib.request.BaseHandler] = [urllib.request.ProxyHandler({})]
        if authority:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(authority)
            handlers.append(urllib.request.HTTPSHandler(context=context))
        request = urllib.request.Request(url, headers=headers)
        with urllib.request.build_opener(*handlers).open(request, timeout=5):
            return True
    except (OSError, http.client.HTTPException):
        return False
