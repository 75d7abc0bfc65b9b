"""The built-in functions and methods."""

import functools
import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import ROUND_HALF_EVEN, Decimal
from typing import Any, NamedTuple

import re2

from gatekeeper.expr import values
from gatekeeper.expr.calendar_fields import CALENDAR_FIELDS, get_calendar_field
from gatekeeper.expr.parsed import registry
from gatekeeper.expr.values import (
    EvaluationError,
    OrderedSet,
    describe_type,
    require_items,
    require_number,
    require_string,
)
from gatekeeper.expr.view import View

MAX_COMPARISONS = 1_000_000_000

_RE2_OPTIONS = re2.Options()
_RE2_OPTIONS.log_errors = False
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION_PART = r"(\d+(?:\.\d+)?)\s*(ms|[smhdw])\s*"


class ExpressionFunction(NamedTuple):
    """The implementation and arity of a function, method or operator of the language."""

    apply: Callable[..., Any]
    min_arguments: int
    max_arguments: int
    # Such a function takes the view first, and is never constant-folded.
    reads_view: bool = False
    # The name and default of a last argument that may be given by keyword.
    keyword: tuple[str, Any] | None = None


def _restore_word_boundaries(pattern: str) -> str:
    """Replace each backspace in `pattern` with the word-boundary escape that Python or YAML decoded."""
    return pattern.replace("\b", r"\b")


@functools.lru_cache(maxsize=256)
def compile_regex(pattern: str) -> Any:
    """Return the compiled RE2 `pattern`, or raise EvaluationError if it is invalid."""
    try:
        return re2.compile(_restore_word_boundaries(pattern), _RE2_OPTIONS)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").partition(":")[0]
        raise EvaluationError(f"not an RE2 pattern: {cause}") from None


def compile_regex_predicate(pattern: str) -> Callable[[Any], bool]:
    """Return a function that tests whether a string contains a match of `pattern`.

    It uses an RE2 set of one pattern, which takes half the time of a search.
    """
    patterns = re2.Set.SearchSet(_RE2_OPTIONS)
    try:
        patterns.Add(_restore_word_boundaries(pattern))
        patterns.Compile()
    except re2.error:
        raise EvaluationError("the pattern is too large") from None
    match = patterns.Match
    return lambda subject: match(require_string(subject).encode()) is not None


def parse_duration(value: Any) -> timedelta:
    """Parse text such as `90s` or `1h30m`, or raise EvaluationError."""
    if len(require_string(value)) > 100 or not compile_regex(f"(?:{_DURATION_PART})+").fullmatch(value):
        raise EvaluationError("not a duration such as 90s, 10m, 24h, 7d or 1h30m")
    parts = compile_regex(_DURATION_PART).findall(value)
    return timedelta(seconds=sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in parts))


def parse_time(value: Any) -> datetime:
    """Parse the ISO 8601 string `value`, or raise EvaluationError."""
    try:
        return datetime.fromisoformat(require_string(value))
    except ValueError:
        raise EvaluationError("not an ISO 8601 time such as 2027-01-02T10:00:00Z") from None


def _to_utc_time(view: View, value: Any) -> datetime:
    """Convert `value` to a UTC datetime, assuming `view.timezone` if it has no offset."""
    timestamp = value if type(value) is datetime else parse_time(value)
    # In UTC, subtraction gives elapsed time even across a daylight saving transition.
    return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=view.timezone)).astimezone(UTC)


def _get_length(value: Any) -> int:
    return len(value if type(value) in (str, dict) else require_items(value))


def _sort_items(collection: Any, reverse: Any = False) -> list[Any]:
    """Return the sorted items of `collection`, raising EvaluationError if they are not comparable."""
    elements = require_items(collection)
    type_names = set(map(describe_type, elements))
    if type_names == {"a list"}:
        columns: dict[int, list[Any]] = {}
        for row in elements:
            for index, item in enumerate(row):
                columns.setdefault(index, []).append(item)
        for column in columns.values():
            _sort_items(column)
    elif len(type_names) > 1 or not type_names <= {"a number", "a string", "a time", "a duration"}:
        raise EvaluationError(f"cannot order {' and '.join(sorted(type_names))}")
    return sorted(elements, reverse=values.require_boolean(reverse))


def _create_extremum_function(index: int) -> Callable[..., Any]:
    """Return the implementation of `min` (`index` 0) or `max` (`index` -1)."""

    def select_extremum(*operands: Any) -> Any:
        """Return the minimum or maximum of a list or of several operands. The last operand is the default."""
        *candidates, default = operands
        ordered = _sort_items(candidates[0] if len(candidates) == 1 else candidates)
        if not ordered and default is None:
            raise EvaluationError("the list is empty")
        return ordered[index] if ordered else default

    return select_extremum


def _round_number(value: Any, digits: Any = 0) -> Any:
    """Round `value` to `digits` decimal places, half to even, in decimal arithmetic."""
    if type(digits) is not int or abs(digits) > 300:
        raise EvaluationError("the number of digits must be an integer from -300 to 300")
    unit = Decimal(1).scaleb(-digits)
    rounded = Decimal(repr(require_number(value))).quantize(unit, ROUND_HALF_EVEN, values.DECIMAL_CONTEXT)
    return values.require_in_range(float(rounded) if digits > 0 else int(rounded))


def _zip_lists(*lists: Any) -> list[Any]:
    """Return the rows of `lists` as lists, or raise EvaluationError if their lengths differ."""
    columns = list(map(require_items, lists))
    if len(set(map(len, columns))) > 1:
        raise EvaluationError("the lists differ in length")
    return list(map(list, zip(*columns, strict=True)))


def _create_number_converter(number_type: type) -> Callable[[Any], Any]:
    """Return the implementation of `int()` or `float()`, as selected by `number_type`."""

    def convert_number(value: Any) -> Any:
        """Convert the string or number `value`, or raise EvaluationError if it is invalid or out of range."""
        try:
            return values.require_in_range(number_type(value if type(value) is str else require_number(value)))
        except ValueError:
            raise EvaluationError("the string is not a number") from None

    return convert_number


def _create_mention_function(source: str) -> Callable[[View, Any, Any], Any]:
    """Return the implementation of `said()`, `seen()` or `disclosed()`, as selected by `source`."""

    def is_mentioned(view: View, value: Any, exact: Any) -> Any:
        """Return whether `value` occurs in the selected source: user messages, results or assistant messages."""
        return view.is_mentioned(source, _require_scalar(value), values.require_boolean(exact))

    return is_mentioned


def _require_scalar(value: Any) -> str | float:
    """Return `value` if it is a string or a number, or else raise EvaluationError."""
    if type(value) not in (str, int, float):
        raise EvaluationError(f"expected a string or a number, not {describe_type(value)}")
    return value  # type: ignore[no-any-return]


def _list_exposures(view: View, label: Any) -> list[str]:
    """Implement `exposed_to(label)`: validate `label` and return the tools whose results had it."""
    if label not in ("untrusted", "private"):
        raise EvaluationError("expected the label 'untrusted' or 'private'")
    return view.list_exposures(label)


def list_scalars(value: Any) -> list[Any]:
    """Return the numbers and non-empty strings in the JSON `value`, with the keys that are data and not identifiers."""
    if type(value) is dict:
        return [key for key in value if key and not key.isidentifier()] + list_scalars(list(value.values()))
    if type(value) is list:
        return [scalar for item in value for scalar in list_scalars(item)]
    return [] if value is None or type(value) is bool or value == "" else [_require_scalar(value)]


def _compile_metered_regex(view: View, subject: Any, pattern: Any) -> Any:
    """Compile `pattern` and charge `view` for searching `subject`; both may come from a tool call."""
    view.consume_steps(len(require_string(pattern)))
    compiled_pattern = compile_regex(pattern)
    view.consume_steps(compiled_pattern.programsize * (len(require_string(subject)) + 256) >> 12)
    return compiled_pattern


def _find_all_matches(view: View, subject: Any, pattern: Any) -> list[Any]:
    """Return every match of `pattern` in `subject` as `re.findall` would, charging `view` for the search."""
    compiled_pattern = _compile_metered_regex(view, subject, pattern)
    groups, matches = range(1, compiled_pattern.groups + 1), []
    # ASCII text has the same offsets as its bytes, and RE2's binding is slow to convert offsets.
    for match in compiled_pattern.finditer(subject.encode() if subject.isascii() else subject):
        start, end = match.span()
        # Each search may scan all the rest of the text.
        view.consume_steps(8 + ((len(subject) - start) >> 11))
        texts = [subject[slice(*match.span(group))] for group in groups] if groups else [subject[start:end]]
        matches.append(texts if len(texts) > 1 else texts[0])
    return matches


FUNCTIONS: dict[str, ExpressionFunction] = {
    "len": ExpressionFunction(_get_length, 1, 1),
    "sum": ExpressionFunction(lambda xs: functools.reduce(values.add, require_items(xs), 0), 1, 1),
    "min": ExpressionFunction(_create_extremum_function(0), 1, 64, keyword=("default", None)),
    "max": ExpressionFunction(_create_extremum_function(-1), 1, 64, keyword=("default", None)),
    "abs": ExpressionFunction(lambda x: abs(x if type(x) is timedelta else require_number(x)), 1, 1),
    "round": ExpressionFunction(_round_number, 1, 2),
    "ceil": ExpressionFunction(lambda x: values.require_in_range(math.ceil(require_number(x))), 1, 1),
    "floor": ExpressionFunction(lambda x: values.require_in_range(math.floor(require_number(x))), 1, 1),
    "zip": ExpressionFunction(_zip_lists, 1, 64),
    "sorted": ExpressionFunction(_sort_items, 1, 1, keyword=("reverse", False)),
    "list": ExpressionFunction(lambda xs: list(require_items(xs)), 1, 1),
    "set": ExpressionFunction(lambda xs: OrderedSet.from_values(require_items(xs)), 1, 1),
    "dict": ExpressionFunction(
        lambda pairs: {values.to_key_string(k): v for k, v in map(require_items, require_items(pairs))}, 1, 1
    ),
    "str": ExpressionFunction(lambda x: str(x if isinstance(x, str | values.ParsedValue) else require_number(x)), 1, 1),
    "int": ExpressionFunction(_create_number_converter(int), 1, 1),
    "float": ExpressionFunction(_create_number_converter(float), 1, 1),
    "contains": ExpressionFunction(lambda subject, part: require_string(part) in require_string(subject), 2, 2),
    "matches": ExpressionFunction(
        lambda view, s, pattern: bool(_compile_metered_regex(view, s, pattern).search(s.encode())),
        2,
        2,
        reads_view=True,
    ),
    "findall": ExpressionFunction(_find_all_matches, 2, 2, reads_view=True),
    "duration": ExpressionFunction(parse_duration, 1, 1),
    "time": ExpressionFunction(_to_utc_time, 1, 1, reads_view=True),
    "said": ExpressionFunction(_create_mention_function("said"), 1, 1, reads_view=True, keyword=("exact", False)),
    "seen": ExpressionFunction(_create_mention_function("seen"), 1, 1, reads_view=True, keyword=("exact", False)),
    "calls": ExpressionFunction(lambda view, tool: view.count_calls(require_string(tool)), 1, 1, reads_view=True),
    "repeats": ExpressionFunction(lambda view, args: view.count_repeats(args), 0, 0, reads_view=True),
    "gate_files": ExpressionFunction(lambda view: view.get_gate_files(), 0, 0, reads_view=True),
    **{
        name: ExpressionFunction(registry.create_parser_function(name), 1, registry.MAX_ARGUMENTS.get(name, 1), True)
        for name in registry.PARSER_MODULES
    },
}


# Added after version 0.1.0, so a policy's own name takes precedence over these.
OVERRIDABLE_FUNCTIONS: dict[str, ExpressionFunction] = {
    "disclosed": ExpressionFunction(_create_mention_function("disclosed"), 1, 1, True, keyword=("exact", False)),
    "assistant_messages": ExpressionFunction(lambda view: view.get_assistant_messages(), 0, 0, reads_view=True),
    "origin": ExpressionFunction(lambda view, x: view.find_origins(_require_scalar(x)), 1, 1, reads_view=True),
    "exposed_to": ExpressionFunction(_list_exposures, 1, 1, reads_view=True),
    "labels": ExpressionFunction(lambda view: view.get_labels(), 0, 0, reads_view=True),
    "scalars": ExpressionFunction(list_scalars, 1, 1),
}


def _wrap_string_method(name: str, min_arguments: int, max_arguments: int) -> ExpressionFunction:
    """Wrap `str.<name>` as an expression method that rejects a subject that is not a string."""
    method = getattr(str, name)
    return ExpressionFunction(
        lambda subject, *rest: method(require_string(subject), *rest), min_arguments, max_arguments
    )


def _wrap_quadratic_string_method(name: str, min_arguments: int, max_arguments: int) -> ExpressionFunction:
    """Wrap `str.<name>`, limiting the product of the subject's and the operand's lengths."""
    method = getattr(str, name)

    def call_method(subject: Any, *rest: Any) -> Any:
        """Call the string method, or raise EvaluationError if the two lengths multiply past the limit."""
        if rest and len(require_string(subject)) * len(rest[0] if type(rest[0]) is str else "") > MAX_COMPARISONS:
            raise EvaluationError(f"the two lengths multiply to more than the limit of {MAX_COMPARISONS:,}")
        result = method(require_string(subject), *rest)
        return list(result) if type(result) is tuple else result

    return ExpressionFunction(call_method, min_arguments, max_arguments)


def _wrap_affix_method(method: Callable[[str, Any], bool]) -> ExpressionFunction:
    """Wrap `str.startswith` or `str.endswith` to accept a string or a list of strings."""

    def has_affix(subject: Any, affix: Any) -> bool:
        """Return whether `subject` has the prefix or suffix `affix`, or any of a list of them."""
        return method(
            require_string(subject), affix if type(affix) is str else tuple(map(require_string, require_items(affix)))
        )

    return ExpressionFunction(has_affix, 1, 1)


def _replace_substring(subject: Any, old: Any, new: Any) -> str:
    """Return `subject` with each `old` replaced by `new`; raise EvaluationError if the result is too long."""
    values.check_length(
        len(require_string(subject)) + subject.count(require_string(old)) * (len(require_string(new)) - len(old))
    )
    return require_string(subject).replace(old, new)


def _join_strings(separator: Any, parts: Any) -> str:
    strings = list(map(require_string, require_items(parts)))
    values.check_length(sum(map(len, strings)) + len(require_string(separator)) * len(strings))
    return require_string(separator).join(strings)


def _count_occurrences(subject: Any, part: Any) -> int:
    """Return how often `part` occurs in `subject`, as a substring of a string or an item of a list."""
    if type(subject) is str:
        return subject.count(require_string(part))
    return sum(values.is_equal(item, part) for item in require_items(subject))


def _require_object(value: Any) -> dict[str, Any]:
    if type(value) is not dict:
        raise EvaluationError(f"expected an object, not {describe_type(value)}")
    return value


def _get_or_default(container: Any, key: Any, default: Any = None) -> Any:
    """Return `container[key]`, or `default` if it is absent or null. `container` must be an object."""
    value = _require_object(container).get(values.to_key_string(key))
    return default if value is None else value


_NULLARY_STRING_METHODS = (
    "lower upper casefold title splitlines isdigit isalpha isalnum isascii islower isupper isspace"
)

METHODS: dict[str, ExpressionFunction] = {
    **{
        name: ExpressionFunction(registry.create_method_dispatcher(name), *counts, reads_view=True)
        for name, counts in registry.METHOD_ARITIES.items()
    },
    **{name: _wrap_string_method(name, 0, 0) for name in _NULLARY_STRING_METHODS.split()},
    **{name: _wrap_quadratic_string_method(name, 0, 1) for name in ("strip", "lstrip", "rstrip")},
    **{name: _wrap_quadratic_string_method(name, 1, 1) for name in ("rfind", "rpartition")},
    **{name: _wrap_string_method(name, 1, 1) for name in ("removeprefix", "removesuffix", "find")},
    **{name: ExpressionFunction(functools.partial(get_calendar_field, name), 0, 0, True) for name in CALENDAR_FIELDS},
    "split": _wrap_string_method("split", 0, 2),
    "rsplit": _wrap_quadratic_string_method("rsplit", 0, 2),
    "partition": ExpressionFunction(lambda subject, at: list(require_string(subject).partition(at)), 1, 1),
    "startswith": _wrap_affix_method(str.startswith),
    "endswith": _wrap_affix_method(str.endswith),
    "replace": ExpressionFunction(_replace_substring, 2, 2),
    "join": ExpressionFunction(_join_strings, 1, 1),
    "count": ExpressionFunction(_count_occurrences, 1, 1),
    "get": ExpressionFunction(_get_or_default, 1, 2),
    "keys": ExpressionFunction(lambda value: list(_require_object(value)), 0, 0),
    "values": ExpressionFunction(lambda value: list(_require_object(value).values()), 0, 0),
    "items": ExpressionFunction(lambda value: list(map(list, _require_object(value).items())), 0, 0),
}
