"""A gated function binds its arguments as Python does."""

import itertools

import pytest

from gatekeeper import Gate

FUNCTIONS = [
    lambda a, b=2: (a, b),
    lambda a, *, b: (a, b),
    lambda a=1, *, b=2, c=3: (a, b, c),
    lambda a, /, b=2: (a, b),
    lambda a, *rest, b=2: (a, rest, b),
    lambda a, **options: (a, options),
]


def call_or_get_error_type(function, args, kwargs):
    try:
        return function(*args, **kwargs)
    except TypeError:
        return TypeError


@pytest.mark.parametrize("function", FUNCTIONS)
def test_gated_call_has_same_result_or_type_error_as_plain_call(function):
    gate = Gate.from_text("tools: {f: {}}")
    gated = gate.tool(function, name="f")
    keyword_lists = [names for length in range(4) for names in itertools.permutations("abc", length)]
    with gate.session():
        for count, names in itertools.product(range(4), keyword_lists):
            call = tuple(range(10, 10 + count)), {name: name.upper() for name in names}
            assert call_or_get_error_type(gated, *call) == call_or_get_error_type(function, *call), call


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"count": 1, "note": "a"}, True),
        ({"count": 1}, True),
        ({"count": 1.0}, True),
        ({"count": 1, "note": None}, True),
        ({"count": True}, False),
        ({"count": None, "note": "a"}, False),
        ({"note": "a"}, False),
        ({"count": 1, "other": "a"}, False),
        ({"count": 1, "size": 10}, False),
    ],
)
def test_declared_params_accept_only_valid_arguments(args, expected):
    params = "{count: integer, note: string, size: {type: integer, maximum: 9}}"
    session = Gate.from_text(f"tools: {{f: {{params: {params}, optional: [note, size]}}}}").session()
    assert session.preview("f", args).allowed is expected
