"""`url(s)`: a URL, compared by the host that a client would connect to."""

from functools import lru_cache
from typing import Any

from gatekeeper.expr import values
from gatekeeper.expr.parsed.registry import matches_any_operand
from gatekeeper.expr.unknown import Unknown, UnparsedInput
from gatekeeper.expr.values import EvaluationError, ParsedValue, UnknownOperandError
from gatekeeper.expr.view import View
from gatekeeper.matchers import urls

_STEPS_TO_PARSE = 20
_UNKNOWN_HOST = Unknown((UnparsedInput("the host of the URL cannot be determined"),))
_TOO_LONG = Unknown((UnparsedInput(f"the URL is longer than the limit of {urls.MAX_URL_LENGTH:,} characters"),))
_NO_HOST = Unknown((UnparsedInput("the URL names no host"),))
_NO_PORT = Unknown((UnparsedInput("the URL names no port, and no scheme that implies one"),))

_normalize_host_cached = lru_cache(maxsize=4096)(urls.normalize_host)


class UrlValue(ParsedValue):
    """A normalized URL, as policy expressions see it."""

    kind = "a URL"
    fields = frozenset({"text", "written", "scheme", "host", "port", "path", "query", "private"})
    methods = frozenset({"under"})

    def __init__(self, written: str, url: urls.Url) -> None:
        self.written, self.text = written, str(url)
        self.scheme, self.path, self.query = url.scheme, url.path, url.query
        self.host = _NO_HOST if url.host is None else url.host
        self.port = _NO_PORT if url.port is None else url.port

    @classmethod
    def check_operand(cls, method: str, constant: Any) -> None:
        """Raise EvaluationError unless `constant` is a bare domain or address."""
        _require_host(constant)

    def __str__(self) -> str:
        return self.text

    @property
    def private(self) -> bool | Unknown:
        """Whether the host is a local or private network address; an Unknown if there is no host."""
        return self.host if isinstance(self.host, Unknown) else urls.is_private_host(self.host)

    def under(self, *domains: Any) -> bool:
        """Return whether the host equals, or is a subdomain of, any of `domains`."""
        host = _require_host(self)
        return matches_any_operand(lambda domain: urls.is_within_domain(host, _require_host(domain)), domains)


def _require_host(value: Any) -> str:
    """Return the normalized host of `value`, which must be a UrlValue or a bare domain or address."""
    if isinstance(value, UrlValue):
        if isinstance(value.host, Unknown):
            raise UnknownOperandError(value.host)
        return value.host
    domain = _normalize_host_cached(value) if len(values.require_string(value)) <= urls.MAX_HOST_LENGTH else None
    if domain is None:
        raise EvaluationError("expected a bare domain or address, such as example.com, which covers its subdomains")
    return domain


def check_constants(value: Any) -> None:
    """Raise EvaluationError if the constant `value` is not a URL with an unambiguous host."""
    if urls.normalize_url(values.require_string(value)) is None:
        raise EvaluationError("not a URL on whose host all clients agree")


def parse(view: View, value: Any) -> UrlValue | Unknown:
    """Parse the URL `value`. Return an Unknown if it is too long or clients would disagree on its host."""
    if isinstance(value, UrlValue):
        return value
    if len(values.require_string(value)) > urls.MAX_URL_LENGTH:
        return _TOO_LONG
    view.consume_steps(_STEPS_TO_PARSE + (len(value) >> 4))
    url = urls.normalize_url(value)
    return _UNKNOWN_HOST if url is None else UrlValue(value, url)
