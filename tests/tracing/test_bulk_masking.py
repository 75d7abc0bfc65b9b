"""Long lists are masked by column, with the same result as item by item."""

import hmac
import random
import sys

import pytest

from gatekeeper import Gate
from gatekeeper.matchers import secrets

TOKEN = "ghp_" + "a1B2" * 9
KEYS = ["id", "token", "name", "value", "auth", "status", "type", TOKEN]
COLUMN_VALUES = [
    ["plain", "other words", "x"],
    ["s3cretvalue", "another1", "abc"],
    [1, 98765, 2.5, None, True],
    ["plain", "", "string", "[redacted]", "password"],
    ["plain", TOKEN, "echo of known-secret", '{"password": "nested99"}'],
    [{"password": "inner123"}, {"amount": 5}, ["listed-1", 7], "plain"],
]


def generate_rows(generator):
    columns = {key: generator.choice(COLUMN_VALUES) for key in generator.sample(KEYS, generator.randrange(4))}
    rows = [{key: generator.choice(values) for key, values in columns.items()} for _ in range(12)]
    if generator.random() < 0.3:
        rows[-1] = dict.fromkeys(["api_key", *list(columns)[1:]], "last-row-secret")
    return generator.choice([rows, {"credentials": rows}, [row.get("id") for row in rows]])


def test_random_tables_are_masked_as_their_items_are(monkeypatch):
    generator = random.Random(0)
    cases = [(generate_rows(generator), generator.choice([(), ("known-secret", "98765")])) for _ in range(400)]

    def mask_cases():
        return [
            (secrets.mask_value(rows, "<{}>".format, known), sorted(secrets.find_named_secrets(rows)))
            for rows, known in cases
        ]

    actual = mask_cases()
    monkeypatch.setattr(secrets, "_MIN_BULK_LENGTH", sys.maxsize)
    assert actual == mask_cases()


@pytest.mark.parametrize("row_count", [1, 200])
def test_traced_token_fields_become_their_hmac(row_count):
    events = []
    session = Gate.from_text("tools: {search: {}}", trace=events.append, trace_key="key").session()
    session.record(session.check("search"), [{"id": index, "token": f"value-{index}"} for index in range(row_count)])
    key = hmac.digest(b"key", b"secrets", "sha256")
    digests = [hmac.digest(key, b"value-%d" % index, "sha256").hex()[:16] for index in range(row_count)]
    assert events[-1]["result"] == [{"id": index, "token": f"[secret:{text}]"} for index, text in enumerate(digests)]
