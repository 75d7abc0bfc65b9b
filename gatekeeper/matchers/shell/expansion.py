"""Expand a parsed word to the arguments that it produces."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from gatekeeper.matchers.shell.model import (
    SECRET_SOURCE,
    UNKNOWN,
    AnalysisBudget,
    ShellText,
    is_secret_variable,
    mark_wildcards,
)
from gatekeeper.matchers.shell.state import UNKNOWN_VALUE, ShellState
from gatekeeper.matchers.shell.syntax import Opaque, Part, Substitution, Text, Variable, Word

MAX_BRACE_WORDS = 256
_find_expansion = re.compile(r"[{~*?\[]").search
_TILDE = re.compile(r"(\w+=)?~([\w.+-]*)(?=/|$)").match
_RANGE = re.compile(r"(-?\d{1,9}|[A-Za-z])\.\.(-?\d{1,9}|[A-Za-z])(\.\.-?\d+)?").fullmatch
_OPEN, _COMMA, _CLOSE = (Text(mark, False) for mark in "{,}")
_UNKNOWN_WORD: Word = (Opaque(()),)


class WordExpander:
    """Performs brace, tilde, parameter and command expansion in a shell state."""

    def __init__(
        self, state: ShellState, substitute: Callable[[Substitution, ShellState], ShellText], budget: AnalysisBudget
    ) -> None:
        # `${name:=value}` and arithmetic change it.
        self.state = state
        self._substitute, self._budget = substitute, budget

    def expand_fields(self, word: Word) -> list[ShellText]:
        """Expand `word` to arguments, with brace expansion, field splitting and wildcards marked."""
        if len(word) == 1 and type(first := word[0]) is Text and (first.quoted or not _find_expansion(first.text)):
            self._budget.consume_steps()
            return [ShellText(first.text)]
        if not any(type(part) is Text and not part.quoted and "{" in part.text for part in word):
            return self._split_fields(word)
        return [field for alternative in self._expand_braces(word) for field in self._split_fields(alternative)]

    def expand_unsplit(self, word: Word) -> ShellText:
        """Expand `word` to one value, as in an assignment or a here-document."""
        return _concatenate_values([self._expand_part(part) for part in self._expand_tilde(word)])

    def _split_fields(self, word: Word) -> list[ShellText]:
        """Expand the parts of `word`, and split unquoted values at whitespace into separate arguments."""
        fields: list[list[ShellText]] = [[]]
        for part in self._expand_tilde(word):
            if (
                type(part) is Variable
                and part[:3] == ("@", True, "")
                and (count := self._get_variable("#").text).isdigit()
            ):
                pieces: list[ShellText | None] = [self._get_variable(str(index + 1)) for index in range(int(count))]
            elif (value := self._expand_part(part)).candidate_files or isinstance(part, Opaque) or part.quoted:
                pieces = [value]
            elif type(part) is Text:
                pieces = [ShellText(mark_wildcards(value.text))]
            else:
                texts = [UNKNOWN] if "IFS" in self.state.variables else re.split(r"[ \t\n]+", value.text)
                pieces = [ShellText(mark_wildcards(text), value.sources) if text else None for text in texts]
            self._budget.consume_steps(len(pieces))
            for index, piece in enumerate(pieces):
                if index:
                    fields.append([])
                if piece is not None:
                    fields[-1].append(piece)
        return [_concatenate_values(field) for field in fields if field]

    def _expand_tilde(self, word: Word) -> Word:
        """Return `word` with a leading `~`, `~+` or `~-` replaced by a reference to HOME, PWD or OLDPWD."""
        first = word[0] if word else None
        if type(first) is not Text or not (match := _TILDE(first.text) if "~" in first.text else None):
            return word
        if first.quoted or match[2] not in ("", "+", "-"):
            return word
        name = {"": "HOME", "+": "PWD", "-": "OLDPWD"}[match[2]]
        return Text(match[1] or "", True), Variable(name, True), Text(first.text[match.end() :], False), *word[1:]

    def _get_variable(self, name: str) -> ShellText:
        """Return the value of the variable `name`, or an unknown value. A numeric one such as `$$` is "0"."""
        if name in ("$", "?", "!", "RANDOM") and name not in self.state.variables:
            return ShellText("0")  # the actual number does not affect path resolution
        if name not in self.state.variables and is_secret_variable(name):
            return ShellText(UNKNOWN, frozenset({SECRET_SOURCE}))
        return self.state.variables.get(name, ShellText(self.state.directory) if name == "PWD" else UNKNOWN_VALUE)

    def _expand_part(self, part: Part) -> ShellText:
        """Return the value of one `part` of a word, interpreting its substitutions and tracking its assignments."""
        if isinstance(part, Text):
            return ShellText(part.text)
        if isinstance(part, Substitution):
            value = self._substitute(part, self.state)
        elif isinstance(part, Opaque):
            inside = self.expand_unsplit(part.contents)
            assigned = re.findall(r"\b([A-Za-z_]\w*+) *+(?:[-+*/%]?=(?!=)|\+\+|--)", inside.text)
            self.state = self.state.set_variables(dict.fromkeys(assigned, UNKNOWN_VALUE))
            value = ShellText(UNKNOWN, inside.sources)
        else:
            value = self._expand_parameter(part)
        self._budget.consume_steps(len(value.text) >> 6)
        return value

    def _expand_parameter(self, part: Variable) -> ShellText:
        """Return the value of the variable `part`, applying an operator such as `:-` or `:=`."""
        value = self._get_variable(part.name)
        if not part.operator:
            return value
        operand = self.expand_unsplit(part.operand)
        if part.operator.endswith("+"):
            value = ShellText(UNKNOWN, value.sources - {SECRET_SOURCE} | operand.sources)  # the value is not shown
        elif part.operator == "?" or (value.text == UNKNOWN and not value.candidate_files):
            value = ShellText(UNKNOWN, value.sources | operand.sources)
        elif not value.text and part.operator != ":?":
            # Without the colon it matters whether the variable is empty or unset, which is not tracked.
            value = operand if part.operator.startswith(":") else UNKNOWN_VALUE
        if part.operator.endswith("="):
            self.state = self.state.set_variables({part.name: value})
        return value

    def _expand_braces(self, word: Word) -> list[Word]:
        """Return the words that brace expansion makes of `word`, or one opaque word past MAX_BRACE_WORDS."""
        pending, expanded_words = [tuple(_split_brace_tokens(word))], list[Word]()
        while pending:
            word = pending.pop()
            self._budget.consume_steps(len(word))
            if group := _find_first_brace_group(word):
                start, end, choices = group
                pending += [word[:start] + choice + word[end + 1 :] for choice in reversed(choices)]
            else:
                expanded_words.append(word)
            if len(expanded_words) + len(pending) > MAX_BRACE_WORDS:
                self._budget.exceeded_limit = f"a brace expansion is past the limit of {MAX_BRACE_WORDS} words"
                return [(Opaque(word),)]
        return expanded_words


def _concatenate_values(values: list[ShellText]) -> ShellText:
    """Return `values` concatenated, with the union of their sources."""
    values = [value for value in values if value.text or value.sources] or [ShellText("")]
    if len(values) == 1:
        return values[0]
    return ShellText("".join(value.text for value in values), frozenset().union(*(value.sources for value in values)))


def _split_brace_tokens(word: Word) -> Iterator[Part]:
    """Yield the parts of `word`, with each unquoted brace and comma as a separate part."""
    for part in word:
        if type(part) is Text and not part.quoted:
            yield from (Text(piece, False) for piece in re.split("([{,}])", part.text) if piece)
        else:
            yield part


def _find_first_brace_group(word: Word) -> tuple[int, int, list[Word]] | None:
    """Return the start index, end index and alternatives of the leftmost brace expansion in `word`."""
    open_groups: list[list[int]] = []
    first = None
    for index, part in enumerate(word):
        if part == _OPEN:
            open_groups.append([index])
        elif part == _COMMA and open_groups:
            open_groups[-1].append(index)
        elif part == _CLOSE and open_groups:
            delimiter_indices = [*open_groups.pop(), index]
            inner_part = word[index - 1]
            is_range = (
                delimiter_indices[0] == index - 2
                and type(inner_part) is Text
                and not inner_part.quoted
                and _RANGE(inner_part.text)
            )
            if (len(delimiter_indices) > 2 or is_range) and (first is None or delimiter_indices[0] < first[0]):
                first = delimiter_indices
    if first is None:
        return None
    choices = [word[left + 1 : right] for left, right in pairwise(first)]
    inner_part = word[first[0] + 1]
    return (
        first[0],
        first[-1],
        _expand_brace_range(inner_part.text) if len(first) == 2 and type(inner_part) is Text else choices,
    )


def _expand_brace_range(text: str) -> list[Word]:
    """Return the words of the range `text`, such as `1..3` or `a..c`; an unknown word if it has a step."""
    low, high, *step = text.split("..")
    if step or low.isalpha() != high.isalpha():
        return [_UNKNOWN_WORD]
    start, end = (ord(low), ord(high)) if low.isalpha() else (int(low), int(high))
    width = max(len(low), len(high)) if re.search(r"\b0\d", text) else 0
    codes = range(start, end + 1) if start <= end else range(start, end - 1, -1)
    # One word past the limit is enough to be refused.
    return [
        (Text(chr(code) if low.isalpha() else str(code).zfill(width), True),) for code in codes[: MAX_BRACE_WORDS + 1]
    ]
