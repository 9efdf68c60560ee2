"""Serves the page as one document, as a browser sends no bearer token for a script or a style."""

import base64
import functools
import hashlib
from collections.abc import Mapping
from importlib.resources import files

from starlette.responses import HTMLResponse

# They share one module's scope, and each uses only those before it.
_SCRIPTS = (
    *("elements", "format", "colours", "api", "address"),
    *("grid", "picture", "gallery", "panels", "about", "source", "dataset", "main"),
)


def page_response(status: int = 200, headers: Mapping[str, str] | None = None) -> HTMLResponse:
    document, policy = _assemble()
    own = {"Content-Security-Policy": policy, "Cache-Control": "no-store"}
    return HTMLResponse(document, status, {**own, **(headers or {})})


@functools.cache
def _assemble() -> tuple[str, str]:
    script = "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    style = _read("style.css")
    document = _read("index.html").replace("/*style*/", style).replace("/*script*/", script)
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "connect-src 'self'; img-src blob: data:; base-uri 'none'; form-action 'none'"
    )
    return document, policy


def _read(name: str) -> str:
    return (files(__name__) / name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
