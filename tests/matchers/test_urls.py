import random
import socket

import pytest

from tests.matchers.probe import evaluate_condition, preview_condition


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    for name in ("socket", "getaddrinfo", "gethostbyname"):
        monkeypatch.delattr(socket, name)


HOSTS = {
    "bad.example": [
        "https://ok.example@bad.example/",
        "https://ok.example:443@bad.example/",
        "https://a@ok.example@bad.example/",
        "https://ok.example%2F@bad.example/",
        "https://BAD.example./",
        "HTTPS://Bad.Example:8443",
        "https://b%61d%2Eexample/",
        "https://bad\u3002example/",
        "https://\uff42\uff41\uff44.example/",
        "https://b\u00adad.example/",
        " \thttps://ba\td.exa\r\nmple/\n",
        "https://bad.example#@ok.example/",
        "https://bad.example?@ok.example/",
        "https://bad.example/\\@ok.example/",
        "bad.example",
        "bad.example:8080",
        "bad.example/a?next=https://ok.example",
        "ok.example@bad.example",
        "//bad.example/a",
        "ssh://git@BAD.example./repo",
    ],
    "ok.example.bad.example": ["https://ok.example.bad.example/", "https://ok.example\n.bad.example"],
    "xn--bcher-kva.example": ["https://BÜCHER.example", "https://b%C3%BCcher.example", "xn--bcher-kva.example"],
    "127.0.0.1": [
        "http://2130706433/",
        "http://0x7f000001/",
        "http://0177.0.0.01/",
        "http://0x7F.1/",
        "http://127.0.1./",
        "http://[::ffff:127.0.0.1]/",
        "http://[0:0:0:0:0:FFFF:7f00:1]:80/",
        "http://\u2460\u2461\u2466.0.0.1/",
        "gopher://0x7f.1:70/",
        "127.1:8080",
    ],
    "2001:db8::1": ["http://[2001:0DB8:0:0::1]/", "[2001:db8::1]:8080"],
}


@pytest.mark.parametrize(("host", "url_text"), [(host, url) for host, urls in HOSTS.items() for url in urls])
def test_equivalent_hosts_are_normalized(host, url_text):
    assert (
        evaluate_condition("url(args.u).host == args.host and url(args.u).under(args.host)", u=url_text, host=host)
        is True
    )
    assert evaluate_condition("url(args.u).under('ok.example')", u=url_text) is False


@pytest.mark.parametrize(
    "url_text",
    [
        "https://ok.example\\@bad.example/",
        "https://bad.example\\.ok.example/",
        "https:\\\\bad.example/",
        "https:bad.example",
        "https:/bad.example",
        "https:///bad.example",
        "http:2130706433",
        "https://bad.example &@ok.example/",
        "https://bad.example;.ok.example/",
        "https://bad.example\0.ok.example/",
        "https://bad.example%2F.ok.example/",
        "https://bad.example\uff0f.ok.example/",
        "https://{bad.example,x}.ok.example/",
        "https://faß.example/",
        "https://ok.example../",
        "https://ok.example:99999/",
        "https://ok.example:80:90/",
        "http://1.2.3.4.5/",
        "http://[::1",
        "http://[fe80::1%25eth0]/",
        "user:secret@bad.example",
        "mailto:kim@ok.example",
        "file:///etc/passwd",
        "javascript:alert(1)",
        "view-source:https://ok.example/",
        "/relative",
        "",
        "https://ok.example/" + "a" * 4_000_000,
        "https://" + "é" * 60_000,
    ],
    ids=lambda url_text: repr(url_text)[:40],
)
def test_ambiguous_host_is_unknown_under_negation(url_text):
    for condition in ("url(args.u).under('ok.example')", "url(args.u).private", "url(args.u).host == 'x'"):
        assert (
            evaluate_condition(condition, u=url_text) == evaluate_condition(f"not {condition}", u=url_text) == "unknown"
        )
    assert preview_condition("url(args.u).private", u=url_text).remedy.kind == "arguments"


@pytest.mark.parametrize(
    ("url_text", "parts"),
    [
        ("HTTPS://a.example/x/../%61dmin/%2e/%2f?q=%41#f", ["https", 443, "/admin/%2F", "q=A"]),
        ("http://a.example:0080", ["http", 80, "/", ""]),
        ("http://a.example:0", ["http", 0, "/", ""]),
        ("http://a.example:", ["http", 80, "/", ""]),
        ("postgres://a.example:80/db", ["postgres", 80, "/db", ""]),
        ("www.example.com:8080/a", ["", 8080, "/a", ""]),
    ],
)
def test_url_components_are_normalized(url_text, parts):
    assert (
        evaluate_condition(
            "[[u.scheme, u.port, u.path, u.query] for u in [url(args.u)]] == [args.p]", u=url_text, p=parts
        )
        is True
    )


def test_port_without_scheme_is_unknown():
    assert evaluate_condition("url(args.u).port != 22", u="example.com") == "unknown"
    assert (
        evaluate_condition("url(args.u).scheme == 'file' and url(args.u).path == '/etc/x'", u="FILE:///a/../etc/x")
        is True
    )


@pytest.mark.parametrize(
    ("domains", "url_text", "expected"),
    [
        (["OK.example."], "https://a.b.ok.example", True),
        (["ok.example"], "https://notok.example", False),
        (["x.example", "bücher.example"], "https://www.xn--bcher-kva.example", True),
        (["0x7f.1"], "http://127.0.0.1", True),
        (["0.1"], "http://127.0.0.1", False),
        (["[0::1]"], "http://[::1]", True),
        ([], "https://ok.example", False),
        (["ok.example/docs"], "https://ok.example", "error"),
        ([""], "https://ok.example", "error"),
        ([7, "ok.example"], "https://ok.example", True),
    ],
)
def test_under_matches_domain_and_subdomains(domains, url_text, expected):
    assert evaluate_condition("url(args.u).under(args.domains)", u=url_text, domains=domains) == expected


PRIVATE = """localhost LOCALHOST. a.localhost printer.local db.corp.internal nas.home.arpa intranet 0 0.0.0.0 127.9.9.9
10.1 172.16.0.1 0xc0a80001 169.254.1.1 100.64.0.1 192.0.0.9 198.18.0.1 224.0.0.1 255.255.255.255 [::] [::1] [fe80::1]
[fd00::1] [fec0::1] [ff02::1] [::ffff:10.0.0.1] [::10.0.0.1] [64:ff9b::10.0.0.1] [2002:a00:1::] [2001::1]"""
PUBLIC = """example.com localhost.example.com notlocal.example 10.example.com 172.32.0.1 100.128.0.1 11.0.0.1
[2600::1] [::ffff:11.0.0.1] [64:ff9b::11.0.0.1] [2002:b00:1::]"""


@pytest.mark.parametrize("host", PRIVATE.split() + PUBLIC.split())
def test_private_detects_non_public_hosts(host):
    assert evaluate_condition("url(args.u).private", u=f"http://{host}/") is (host in PRIVATE.split())


def test_allowed_host_matches_urlsplit():
    from urllib.parse import urlsplit

    tokens = ["ok.example", "ok.example", "bad.example", *"@:/\\#?.;[]% \t\0é", "%2f", "%40", "80", "\uff0f"]
    rng, allowed_count = random.Random(1), 0
    for _ in range(2000):
        url_text = "https://" + "".join(rng.choices(tokens, k=rng.randint(1, 6)))
        verdict = evaluate_condition("url(args.u).under('ok.example')", u=url_text)
        assert verdict != "error"
        if verdict is True:
            try:
                host = urlsplit(url_text.rstrip(" \0")).hostname
            except ValueError:
                continue
            allowed_count += 1
            assert f".{host}".removesuffix(".").endswith(".ok.example"), url_text
    assert allowed_count > 50
