"""Combine the page's sources and the report data into one HTML document."""

import gzip
from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from string import Template

import orjson

from gatekeeper.replay.report.contents import ReportData

# They share one scope, in this order.
_SCRIPTS = ("dom", "data", "search", "filters", "overview", "list", "graph", "detail", "main")


def render_report(report_data: ReportData) -> str:
    """Return the HTML page for `report_data`, with a content security policy that permits only its own code."""
    style = _read_page_source("style.css")
    script = "\n".join(['"use strict";', *(_read_page_source(f"{name}.js") for name in _SCRIPTS)])
    allowed_sources = f"script-src {_compute_csp_hash(script)}; style-src {_compute_csp_hash(style)}"
    policy = (
        f"default-src 'none'; {allowed_sources}; base-uri 'none'; "
        f"form-action 'none'; require-trusted-types-for 'script'"
    )
    data = [_embed_data("index", orjson.dumps(report_data.build_index()))]
    data += (_embed_data(f"block-{index}", block) for index, block in enumerate(report_data.encode_blocks()))
    return Template(_read_page_source("index.html")).substitute(
        policy=policy, style=style, script=script, data="\n".join(data)
    )


def _read_page_source(name: str) -> str:
    return (files(__package__) / "page" / name).read_text(encoding="utf-8")


def _compute_csp_hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


def _embed_data(name: str, data: bytes) -> str:
    """Return a script element holding `data` in gzip and base64, so that no content can close the element."""
    return f'<script type="text/plain" id="{name}">{b64encode(gzip.compress(data, 3, mtime=0)).decode()}</script>'
