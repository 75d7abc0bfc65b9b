"""Generate strings that match a regular expression."""

import re
import warnings
from importlib import import_module
from typing import Any

MAX_REPEATS = 1000
# Each variant number selects different branches and lengths. The last uses the maximum repeat count.
_MAX_VARIANT = 5


def generate_matching_strings(pattern: str | None) -> list[str]:
    """Return strings that `pattern` is likely to match, with various lengths and branches."""
    if pattern is None:
        return []
    # Neither RE2 nor the public part of `re` gives a pattern's tree.
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns about RE2's `[[:alpha:]]`.
            parsed = import_module("re._parser").parse(pattern.replace("\b", r"\b").replace(r"\z", r"\Z"))
    except (re.error, ImportError, OverflowError, RecursionError):
        return []
    return list(dict.fromkeys(_generate_sequence(parsed, variant) for variant in range(_MAX_VARIANT + 1)))


def _generate_sequence(parts: Any, variant: int) -> str:
    """Return a string for the parsed pattern `parts`. `variant` selects branches and repeat counts."""
    return "".join(_generate_element(str(kind), detail, variant) for kind, detail in parts)[:MAX_REPEATS]


def _generate_element(opcode: str, operand: Any, variant: int) -> str:
    """Return a string for one `re` parse-tree element. `variant` selects its branch or repeat count."""
    match opcode:
        case "LITERAL":
            return chr(operand)
        case "RANGE":
            return chr(operand[variant % 2])
        case "CATEGORY":
            return {"CATEGORY_DIGIT": "1", "CATEGORY_SPACE": " ", "CATEGORY_NOT_WORD": "-"}.get(str(operand), "x")
        case "IN" if str(operand[0][0]) != "NEGATE":
            return _generate_sequence([operand[variant % len(operand)]], variant)
        case "IN" | "ANY" | "NOT_LITERAL":
            return "x1-"[variant % 3]
        case "BRANCH":
            return _generate_sequence(operand[1][variant % len(operand[1])], variant)
        case "SUBPATTERN":
            return _generate_sequence(operand[-1], variant)
        case "MAX_REPEAT" | "MIN_REPEAT":
            min_count, max_count, inner = operand
            repeat_count = max_count if variant == _MAX_VARIANT and max_count < MAX_REPEATS else min_count + variant % 2
            return _generate_sequence(inner, variant) * min(repeat_count, max_count, MAX_REPEATS)
    return ""
