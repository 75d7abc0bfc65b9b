"""Parses PDDL text into nested lists of lower-case words with source locations."""

import re
from dataclasses import dataclass
from pathlib import Path

from gatekeeper.errors import Diagnostic, InputError

# Published files leave out spaces, as in `(aircraft?a)` and `?b -ball`.
_TOKEN = re.compile(r"[()-]|;.*|\??[^\s();?]+|\?")


@dataclass(slots=True)
class SExpression:
    """A word, or with `word` empty a list in parentheses."""

    word: str
    items: list["SExpression"]
    file: str
    line: int
    column: int

    @property
    def head(self) -> str:
        """The first word of this list, or "" if it has none."""
        return self.items[0].word if self.items else ""

    def create_error(self, message: str, suggestion: str = "") -> InputError:
        """Return an InputError with `message` at this form's position."""
        return InputError([Diagnostic(self.file, self.line, self.column, message, suggestion)])

    def expect_word(self) -> str:
        """Return this form's word, or raise InputError if it is a list."""
        if not self.word:
            raise self.create_error("expected a name, not a list")
        return self.word

    def expect_list(self) -> list["SExpression"]:
        """Return this form's items, or raise InputError if it is a word."""
        if self.word:
            raise self.create_error(f"expected a list, not '{self.word}'")
        return self.items


def read_forms(path: Path) -> SExpression:
    """Parse the file at `path` and return a list form that holds its top-level forms."""
    file = str(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise InputError.from_line(file, 0, f"cannot be read: {reason}") from error
    open_lists = [SExpression("", [], file, 1, 0)]
    for line_number, line in enumerate(text.lower().split("\n"), 1):
        for match in _TOKEN.finditer(line):
            token = match[0]
            form = SExpression("" if token == "(" else token, [], file, line_number, match.start() + 1)
            if token == ")":
                if len(open_lists) == 1:
                    raise form.create_error("this ')' closes nothing")
                open_lists.pop()
            elif token[0] != ";":
                open_lists[-1].items.append(form)
                if token == "(":
                    open_lists.append(form)
    if len(open_lists) > 1:
        raise open_lists[-1].create_error("this '(' is never closed")
    return open_lists[0]
