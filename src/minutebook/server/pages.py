"""The web page, and a reference that is drawn from the OpenAPI document with no script."""

import base64
import hashlib
import mimetypes
import re
from functools import cache
from html import escape
from pathlib import Path

from fastapi import APIRouter, Request
from starlette.responses import HTMLResponse, Response

from minutebook.server.answers import Json, Refusal

router = APIRouter(include_in_schema=False)

_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 56rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
details { border-top: 1px solid #8884; padding: .5rem 0 }
summary { cursor: pointer }
summary b { display: inline-block; width: 4.5rem; font-size: .8rem }
td { padding: .15rem 1rem .15rem 0; vertical-align: top }
code { font-size: .9rem }
"""
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_CLOSED = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_PAGE_POLICY = (
    f"{_CLOSED}; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self';"
    " connect-src 'self'"
)


@router.get("/")
async def page(request: Request) -> Response:
    return await asset(request, "index.html")


@router.get("/web/{name:path}")
async def asset(request: Request, name: str) -> Response:
    if not (path := _assets().get(name)):
        raise Refusal(404, "there is no such file")
    content = path.read_bytes()
    tag = f'"{hashlib.sha256(content).hexdigest()[:20]}"'
    # A browser keeps it but asks each time, so it never mixes the files of two releases.
    headers = {"Content-Security-Policy": _PAGE_POLICY, "Cache-Control": "no-cache", "ETag": tag}
    if tag in request.headers.get("if-none-match", ""):
        return Response(None, 304, headers)
    # Windows may have any type on record for a script, and browsers run only the right one.
    kind = "text/javascript" if path.suffix == ".js" else mimetypes.guess_type(name)[0]
    return Response(content, 200, headers, kind)


@cache
def _assets() -> dict[str, Path]:
    folder = Path(__file__).with_name("web")
    return {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}


@router.get("/docs")
async def reference(request: Request) -> Response:
    document = request.app.openapi()
    groups: dict[str, list[str]] = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            groups.setdefault(operation["tags"][0], []).append(_operation(method, path, operation))
    groups["Schemas"] = [_schema(*each) for each in document["components"]["schemas"].items()]
    html = (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Minutebook API</title>'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
        f"<h1>Minutebook API</h1><p>{_prose(document['info']['description'])}</p>"
        '<p>For tools, this is the OpenAPI document <a href="openapi.json">openapi.json</a>.</p>'
        + "".join(f"<h2>{title}</h2>{''.join(items)}" for title, items in groups.items())
    )
    policy = f"{_CLOSED}; style-src 'sha256-{_STYLE_HASH}'"
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


def _operation(method: str, path: str, operation: Json) -> str:
    rows = [
        _row(f"{each['name']} ({each['in']})", each["schema"], each.get("required", False))
        for each in operation.get("parameters", ())
    ]
    if body := operation.get("requestBody"):
        rows.append(_row("body", body["content"]["application/json"]["schema"], False))
    for status, answer in sorted(operation["responses"].items()):
        for kind, content in answer.get("content", {}).items():
            rows.append(_row(f"{status} {kind}", content.get("schema", {}), False))
    return (
        f"<details><summary><b>{method.upper()}</b><code>{escape(path)}</code></summary>"
        f"<p>{_prose(operation.get('description', ''))}</p><table>{''.join(rows)}</table></details>"
    )


def _schema(name: str, schema: Json) -> str:
    required, fields = schema.get("required", ()), schema.get("properties", {})
    rows = "".join(_row(field, each, field in required) for field, each in fields.items())
    about = _prose(schema.get("description", ""))
    return f'<h3 id="{escape(name)}">{escape(name)}</h3><p>{about}</p><table>{rows}</table>'


def _row(name: str, schema: Json, is_required: bool) -> str:
    default = f"Default: {schema['default']}." if schema.get("default") is not None else ""
    notes = _prose(f"{'Required.' * is_required} {schema.get('description', '')} {default}")
    return f"<tr><td><code>{escape(name)}</code><td>{_kind(schema)}<td>{notes}</tr>"


def _prose(text: str) -> str:
    return re.sub("`(.+?)`", r"<code>\1</code>", escape(text))


def _kind(schema: Json) -> str:
    if name := escape(schema.get("$ref", "").rpartition("/")[2]):
        return f'<a href="#{name}">{name}</a>'
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(_kind, options))
    if "enum" in schema or "const" in schema:
        return escape(" or ".join(f'"{v}"' for v in schema.get("enum") or [schema["const"]]))
    return f"list of {_kind(schema['items'])}" if "items" in schema else schema.get("type", "any")
