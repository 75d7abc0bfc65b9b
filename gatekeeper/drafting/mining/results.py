"""Statistics on one tool's results: their format, failure markers and duration."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from gatekeeper.drafting.mining.json_paths import get_last_field, iterate_leaves
from gatekeeper.replay.transcripts import Call
from gatekeeper.state.outcomes import build_report
from gatekeeper.state.payloads import PayloadError, parse_text

ResultFormat = Literal["text", "json", "yaml", "python"]

# Only these words are ever quoted from a result.
_FAILURE_WORD = re.compile(r"(?:Error|Exception|Failed|Failure|Traceback)\b|(?:error|ERROR|FAILED|failed)(?=:)")
_FAILURE_FIELDS = (("ok", False), ("success", False), ("isError", True), ("is_error", True), ("status", "error"))
_HAS_ERROR = "has(result.error)"
_STRUCTURED_FORMATS: tuple[ResultFormat, ...] = ("json", "python", "yaml")
# A result that the declared language cannot read is lost, so there may be few.
_PARSED_SHARE = 0.98
_MAX_YAML_ATTEMPTS = 20
_MIN_PROSE_WORDS = 12
_MAX_PROSE_FIELDS = 32
# Whoever writes the prose of an object usually chooses these too.
_AUTHORED_FIELDS = frozenset({"sender", "from", "author", "subject", "title", "cc", "recipients", "reply_to"})
# Any other key may be data, which a draft must not quote.
_is_field_name = re.compile(r"[a-z][a-zA-Z_]{0,31}").fullmatch


@dataclass(slots=True)
class ResultStatistics:
    """Counts of one tool's outcomes, result formats and durations."""

    succeeded: int = 0
    failed: int = 0
    empty: int = 0
    # Of the successes: how many came as text, how many of those each language reads, and how many are objects.
    text_count: int = 0
    languages: Counter[str] = field(default_factory=Counter)
    object_count: int = 0
    # The failures that nothing but their content marks: by first word, and by a condition on a field.
    failure_words: Counter[str] = field(default_factory=Counter)
    failure_fields: Counter[str] = field(default_factory=Counter)
    blank_error: bool = False
    # The fields that held prose, with "" for any other part of a result, and the `_AUTHORED_FIELDS` that occurred.
    prose_fields: set[str] = field(default_factory=set)
    authored_fields: set[str] = field(default_factory=set)
    # Rounded, so that there are few.
    seconds: Counter[float] = field(default_factory=Counter)

    def add_call(self, call: Call) -> tuple[bool, Any]:
        """Count the outcome of `call`; return whether it succeeded, and its parsed result."""
        report = build_report(call.result, call.error, call.unfinished)
        if not call.has_result or report.status not in ("succeeded", "failed"):
            return False, None
        self._record_duration(call)
        if report.status == "succeeded":
            if word := _FAILURE_WORD.match(report.text):
                self.failure_words[word[0]] += 1
            else:
                value, languages = self._parse_result(report.result)
                if not self._detect_failure_field(value):
                    self.succeeded += 1
                    self.empty += not report.text
                    self.text_count += type(report.result) is str
                    self.object_count += type(value) is dict
                    self.languages.update(languages)
                    self._record_prose(value)
                    return True, value
        self.failed += 1
        return False, None

    @property
    def language(self) -> ResultFormat:
        """The format that parses nearly all text results, or "text" if none does."""
        best = max(_STRUCTURED_FORMATS, key=self.languages.__getitem__)
        return best if self.text_count and self.languages[best] >= _PARSED_SHARE * self.text_count else "text"

    @property
    def is_structured(self) -> bool:
        """Whether rules can read a result's fields."""
        return self.language != "text" or not self.text_count

    @property
    def failure_conditions(self) -> list[str]:
        """The conditions on result fields that indicate failure.

        Empty unless every successful result is an object: on any other, a field test is an error and the call is lost.
        """
        if not self.is_structured or self.object_count < self.succeeded:
            return []
        blank = f"{_HAS_ERROR} and str(result.error).lower() not in ['', 'false', '0', '[]', '{{}}']"
        return [blank if test == _HAS_ERROR and self.blank_error else test for test in sorted(self.failure_fields)]

    @property
    def median_seconds(self) -> float | None:
        return compute_quantile(self.seconds, 0.5) if self.seconds else None

    @property
    def cost(self) -> float:
        """The tool's ranking cost: 1 plus its median seconds, times the average number of calls per success."""
        return round((1 + (self.median_seconds or 0)) * (1 + self.failed / max(self.succeeded, 1)), 1)

    @property
    def free_text_fields(self) -> list[str]:
        """The fields that an outsider may have written: those with prose, and then their sender and title too."""
        return sorted(self.prose_fields | self.authored_fields) if self.prose_fields else []

    def _record_prose(self, result: Any) -> None:
        for path, leaf in iterate_leaves(result):
            name = get_last_field(path)
            if type(leaf) is str and leaf.count(" ") >= _MIN_PROSE_WORDS - 1:
                self.prose_fields.add(
                    name if _is_field_name(name) and len(self.prose_fields) < _MAX_PROSE_FIELDS else ""
                )
            elif name in _AUTHORED_FIELDS:
                self.authored_fields.add(name)

    def _record_duration(self, call: Call) -> None:
        """Count the duration of `call`, rounded to two significant digits, if it has both timestamps."""
        if call.time and call.end_time:
            with suppress(TypeError):  # only one of the two names its zone
                if (seconds := (call.end_time - call.time).total_seconds()) >= 0:
                    self.seconds[float(f"{seconds:.2g}")] += 1

    def _parse_result(self, result: Any) -> tuple[Any, tuple[str, ...]]:
        """Return `result` parsed if possible, and the formats that parse it as a list or an object."""
        if type(result) is not str:
            return result, ()
        bracketed = result.lstrip().startswith(("{", "["))
        # YAML is slow to read, so it is given up on a tool that returns prose.
        may_be_yaml = self.text_count < _MAX_YAML_ATTEMPTS or 2 * self.languages["yaml"] > self.text_count
        if not (bracketed or may_be_yaml):
            return result, ()
        for language in _STRUCTURED_FORMATS if bracketed else ("yaml",):
            with suppress(PayloadError):
                if isinstance(value := parse_text(result, language), list | dict):
                    return value, (language,) if value else _STRUCTURED_FORMATS
        return result, ()

    def _detect_failure_field(self, value: Any) -> bool:
        """Return whether a field of `value` indicates failure, and count the first such condition."""
        if type(value) is not dict:
            return False
        tests = [
            f"result.get('{name}') == {repr(failure_value).lower()}"
            for name, failure_value in _FAILURE_FIELDS
            if type(value.get(name)) is type(failure_value) and value[name] == failure_value
        ]
        if value.get("error"):
            tests.append(_HAS_ERROR)
        elif value.get("error") is not None:
            self.blank_error = True
        self.failure_fields.update(tests[:1])
        return bool(tests)


def compute_quantile(counts: Counter[float], fraction: float) -> float:
    """Return the smallest value with at least `fraction` of the histogram `counts` at or below it."""
    remaining = fraction * counts.total()
    for value in sorted(counts):
        remaining -= counts[value]
        if remaining <= 0:
            break
    return value
