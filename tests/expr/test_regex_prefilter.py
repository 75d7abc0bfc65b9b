"""The substring test before a regular expression never changes its result."""

import itertools
import json

import pytest

from gatekeeper import Gate

SUBJECTS = ["".join(letters) for length in range(5) for letters in itertools.product("abcA", repeat=length)]
PATTERNS = [
    "abc",
    "abc?",
    "abc*a",
    "abc{0}",
    "ab?",
    "abc+",
    "^ab.*c",
    "ab|c",
    "(?i)ab",
    "abc(?i)?a",
    "ab[ac]",
    "abc\\Q\\E?",
]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_constant_pattern_matches_as_computed_pattern_does(pattern):
    def create_session(operand):
        rule = {"tools": "f", "when": f"matches(args.text, {operand})"}
        return Gate.from_text(json.dumps({"tools": {"f": {}}, "rules": {"r": rule}})).session()

    constant, computed = create_session(repr(pattern)), create_session("args.pattern")
    for subject in SUBJECTS:
        args = {"text": subject, "pattern": pattern}
        assert constant.preview("f", args).allowed == computed.preview("f", args).allowed, subject
