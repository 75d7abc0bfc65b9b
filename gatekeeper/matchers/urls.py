"""Parse URLs to the host that a client would connect to, without DNS lookups or network access."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple
from urllib.parse import unquote

MAX_URL_LENGTH = 65_536
MAX_HOST_LENGTH = 253

_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21, "ssh": 22, "sftp": 22, "git": 9418}
_CONTROL_AND_SPACE = "".join(map(chr, range(0x21)))
_REMOVE_TABS_AND_NEWLINES = dict.fromkeys(map(ord, "\t\n\r"))
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(.*)", re.DOTALL).fullmatch
_STARTS_WITH_PORT = re.compile(r"[0-9]+([/?#]|$)").match
_AUTHORITY = re.compile(r"//([^/?#]*)(.*)", re.DOTALL).fullmatch
_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:]*)(?::0*([0-9]{1,5})?)?").fullmatch
# Clients differ on whether one of these ends the host.
_find_ambiguous_character = re.compile(r"[\\\x00-\x20\x7f]").search
_IS_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*").fullmatch
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_IS_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]").fullmatch

_LOCAL_DOMAINS = ("localhost", "localdomain", "local", "internal", "home.arpa", "lan", "home", "corp", "intranet")
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Some versions of Python count these as global.
_RESERVED_NETWORKS = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "3fff::/20")))


class Url(NamedTuple):
    # Empty if none was written.
    scheme: str
    # None where the URL names none, as `mailto:` and `file:///` do.
    host: str | None
    # None if it is neither written nor implied by the scheme.
    port: int | None
    path: str
    query: str

    def __str__(self) -> str:
        query = f"?{self.query}" if self.query else ""
        if self.host is None:
            return f"{self.scheme}:{self.path}{query}"
        host = f"[{self.host}]" if ":" in self.host else self.host
        port = "" if self.port == _DEFAULT_PORTS.get(self.scheme) else f":{self.port}"
        return f"{self.scheme}{'://' if self.scheme else ''}{host}{port}{self.path}{query}"


def normalize_url(raw_url: str) -> Url | None:
    """Parse `raw_url`, returning None if it is invalid or if clients disagree on its host."""
    if len(raw_url) > MAX_URL_LENGTH:
        return None
    scheme, rest = _split_scheme(raw_url.strip(_CONTROL_AND_SPACE).translate(_REMOVE_TABS_AND_NEWLINES))
    authority_match = _AUTHORITY(rest)
    if authority_match is None or not authority_match[1]:
        # Browsers find a host in `http:host` and `http:///host`, and other clients do not.
        components = _parse_whatwg_url(f"{scheme}:{rest}") if scheme and scheme not in _DEFAULT_PORTS else None
        return None if components is None else Url(scheme, None, None, *_normalize_path_and_query(components))
    authority, resource = authority_match.groups()
    address = _HOST_AND_PORT(authority.rpartition("@")[2])
    if address is None or _find_ambiguous_character(authority):
        return None
    host, components = normalize_host(address[1]), _parse_whatwg_url(f"http://{authority}{resource}")
    if host is None or components is None:
        return None
    port = address[0][len(address[1]) + 1 :]
    return Url(
        scheme,
        host,
        int(port.lstrip("0") or 0) if port else _DEFAULT_PORTS.get(scheme),
        *_normalize_path_and_query(components),
    )


def _split_scheme(text: str) -> tuple[str, str]:
    """Return the lowercase scheme of `text`, or "", and the rest. A bare host gets a `//` prefix."""
    match = _SCHEME(text)
    # In `example.com:8080`, what looks like a scheme is the host.
    if match and (match[1].lower() in _DEFAULT_PORTS or not _STARTS_WITH_PORT(match[2])):
        return match[1].lower(), match[2]
    return "", text if text.startswith("/") else f"//{text}"


def _parse_whatwg_url(text: str) -> dict[str, str] | None:
    """Return the hostname, pathname and search of `text` by the WHATWG standard, or None if invalid."""
    from ada_url import parse_url

    try:
        return {name: str(part) for name, part in parse_url(text, ("hostname", "pathname", "search")).items()}
    except ValueError:
        return None


def _normalize_path_and_query(components: dict[str, str]) -> tuple[str, str]:
    """Return the path and query in `components`, decoding unreserved escapes such as `%61`."""

    def normalize_escape(escape: re.Match[str]) -> str:
        """Return the character for an unreserved percent `escape`, or else the escape in uppercase."""
        return character if _IS_UNRESERVED(character := unquote(escape[0])) else escape[0].upper()

    return _ESCAPE.sub(normalize_escape, components["pathname"]), _ESCAPE.sub(
        normalize_escape, components["search"][1:]
    )


def normalize_host(raw_host: str) -> str | None:
    """Return `raw_host` as lowercase ASCII without brackets or a trailing dot; None if invalid."""
    if (
        len(raw_host) > 16 * MAX_HOST_LENGTH
        or _find_ambiguous_character(raw_host)
        or any(delimiter in raw_host for delimiter in "/?#@")
    ):
        return None
    host = _parse_whatwg_host(f"[{raw_host}]" if ":" in raw_host and not raw_host.startswith("[") else raw_host)
    if host is None or (raw_host.startswith("[") and not raw_host.endswith("]")):
        return None
    if host.startswith("["):
        address = IPv6Address(host[1:-1])
        return str(address.ipv4_mapped or address)
    if len(host) > MAX_HOST_LENGTH or not _IS_NAME(host) or _differs_under_idna2003(unquote(raw_host), host):
        return None
    return host


def _parse_whatwg_host(raw_host: str) -> str | None:
    """Return `raw_host` as the WHATWG standard normalizes it, without a trailing dot; None if invalid."""
    components = _parse_whatwg_url(f"http://{raw_host}/")
    return None if components is None else components["hostname"].removesuffix(".")


def _differs_under_idna2003(name: str, host: str) -> bool:
    """Return whether IDNA 2003 encodes `name` as something other than `host`.

    Python and Java still follow it, and read `faß.de` as `fass.de`.
    """
    try:
        return not name.isascii() and _parse_whatwg_host(name.encode("idna").decode()) != host
    except UnicodeError:
        return False


def is_within_domain(host: str, domain: str) -> bool:
    """Return whether `host` is `domain` or a subdomain of it. An IP address matches only itself."""
    return host == domain or host.endswith(f".{domain}")


def is_private_host(host: str) -> bool:
    """Return whether `host` is a local name, or an IP address that is not global unicast."""
    try:
        address = ip_address(host)
    except ValueError:
        return "." not in host or any(is_within_domain(host, domain) for domain in _LOCAL_DOMAINS)
    if isinstance(address, IPv6Address):
        embedded = IPv4Address(address.packed[-4:]) if address in _NAT64 else address.sixtofour
        if embedded is None and address not in _GLOBAL_UNICAST:
            return True
        address = embedded or address
    return not address.is_global or address.is_multicast or any(address in network for network in _RESERVED_NETWORKS)
