"""Parse the parts of a word from its text, since tree-sitter misses some substitutions."""

import re
from typing import Protocol

from gatekeeper.matchers.shell.model import UNKNOWN, AnalysisBudget, ShellParseError
from gatekeeper.matchers.shell.syntax import Node, Opaque, Part, Substitution, Text, Variable, Word

_LITERAL_MATCHERS = {
    "word": re.compile(r"[^\\'\"$`<>()|&; \t\n]+").match,
    '"': re.compile(r'[^\\"$`]+').match,
    "}": re.compile(r"[^\\'\"$`}<>]+").match,
    "document": re.compile(r"[^\\$`]+").match,
}
_is_plain_word = re.compile(r"[\w./:,@%+=-]+").fullmatch
_match_quoted_word = re.compile(r"""'[^']*+'|"[^"\\$`]*+\"""").fullmatch
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.ASCII).match
_BRACED = re.compile(r"([A-Za-z_]\w*|\d+|[@*])(:?[-=+]|:\?|(?=\}))?", re.ASCII).match
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL).match
_ANSI = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL).match
_ESCAPE = re.compile(r"\\(?:([0-7]{1,3})|x([\da-fA-F]{1,2})|u([\da-fA-F]{1,4})|U([\da-fA-F]{1,8})|(c?.))", re.DOTALL)
_ESCAPE_CHARACTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
_ARRAY = re.compile(r"\w+\+?=(?=\()").match


class ScriptParserProtocol(Protocol):
    budget: AnalysisBudget

    def parse_script(self, text: str) -> Node: ...
    def find_substitution_end(self, text: str) -> tuple[int, bool]:
        """Return the length of the `$(...)` at the start of `text`, and whether it is arithmetic."""


def decode_ansi_c_escapes(text: str) -> str:
    """Decode the backslash escapes in `text` as `$'...'` does. Non-ASCII codes become UNKNOWN."""

    def decode_escape(match: re.Match[str]) -> str:
        """Return the character for one matched escape, or UNKNOWN for a control or non-ASCII code."""
        if letter := match[5]:
            return _ESCAPE_CHARACTERS.get(letter, UNKNOWN if letter[0] == "c" else match[0])
        code = int(match[1], 8) if match[1] else int(match[2] or match[3] or match[4], 16)
        return chr(code) if code < 128 else UNKNOWN

    return _ESCAPE.sub(decode_escape, text)


def parse_word(text: str, grammar: ScriptParserProtocol) -> Word:
    """Parse the shell word `text` into literal, variable and substitution parts, or raise ShellParseError."""
    if _is_plain_word(text):
        return (Text(text, False),)
    if quoted := _match_quoted_word(text):
        return (Text(quoted[0][1:-1], True),)
    if array := _ARRAY(text):
        return Text(array[0], False), Opaque(parse_heredoc_text(text[array.end() :].replace("<(", "$("), grammar))
    return _WordParser(text, grammar).parse_parts("word", False)


def parse_heredoc_text(text: str, grammar: ScriptParserProtocol) -> Word:
    """Parse `text` in which only `$`, backticks and backslashes are special."""
    return _WordParser(text, grammar).parse_parts("document", True)


class _WordParser:
    def __init__(self, text: str, grammar: ScriptParserProtocol) -> None:
        self._text, self._grammar, self._offset = text, grammar, 0

    def parse_parts(self, context: str, quoted: bool) -> Word:
        """Parse parts up to the end of `context`: a word, a here-document, a closing quote or a brace."""
        text = self._text
        parts: list[Part] = []
        while self._offset < len(text):
            self._grammar.budget.consume_steps()
            if literal_match := _LITERAL_MATCHERS[context](text, self._offset):
                parts.append(self._consume_part(len(literal_match[0]), Text(literal_match[0], quoted)))
            elif text[self._offset] == context:
                self._offset += 1
                return tuple(parts)
            elif text.startswith("\\\n", self._offset):
                self._offset += 2
                if text[self._offset - 3 : self._offset - 2] == "$" or (
                    parts and type(parts[-1]) is Variable and _NAME(text, self._offset)
                ):
                    raise ShellParseError("a line break splits an expansion")
            else:
                parts += self._parse_special_character(context, quoted)
        if context in ('"', "}"):
            raise ShellParseError("a quote or brace is not closed")
        return tuple(parts)

    def _consume_part(self, length: int, part: Part) -> Part:
        """Advance by `length` characters and return `part`."""
        self._offset += length
        return part

    def _parse_special_character(self, context: str, quoted: bool) -> Word:
        """Parse the escape, quotation or expansion that starts at the current offset."""
        text, offset = self._text, self._offset
        first, second = text[offset], text[offset + 1 : offset + 2]
        if first == "\\":
            escapes = not quoted or second in ("$", "`", "\\", context)
            return (self._consume_part(2, Text(second if escapes and second else first + second, True)),)
        if first == '"' or (first + second == '$"' and not quoted):
            self._offset = text.index('"', offset) + 1
            with self._grammar.budget.enter_nesting_level():
                return self.parse_parts('"', True) or (Text("", True),)
        if first == "'" and not quoted and (end := text.find("'", offset + 1)) > 0:
            return (self._consume_part(end + 1 - offset, Text(text[offset + 1 : end], True)),)
        if first == "`" and (ticks := _BACKTICKS(text, offset)):
            inside = re.sub(r'\\([$`\\"])' if context == '"' else r"\\([$`\\])", r"\1", ticks[1])
            return (self._consume_part(len(ticks[0]), Substitution(self._grammar.parse_script(inside), quoted, "$")),)
        if second == "(" and (first == "$" or (first in "<>" and not quoted)):
            length, is_arithmetic = self._grammar.find_substitution_end("$" + text[offset + 1 :])
            inside = text[offset + 2 : offset + length - 1]
            if is_arithmetic and first == "$":
                with self._grammar.budget.enter_nesting_level():
                    return (self._consume_part(length, Opaque(parse_heredoc_text(inside, self._grammar))),)
            return (self._consume_part(length, Substitution(self._grammar.parse_script(inside), quoted, first)),)
        if first == "$":
            return (self._parse_dollar_expansion(quoted),)
        if context == "}" and first != "`":
            return (self._consume_part(1, Text(first, quoted)),)
        raise ShellParseError("a word's quoting cannot be parsed")

    def _parse_dollar_expansion(self, quoted: bool) -> Part:
        """Parse the `$'...'`, `$name` or `${...}` at the current offset, and advance past it."""
        text, offset = self._text, self._offset
        if not quoted and (ansi := _ANSI(text, offset)):
            return self._consume_part(len(ansi[0]), Text(decode_ansi_c_escapes(ansi[1]), True))
        if name := _NAME(text, offset + 1):
            return self._consume_part(1 + len(name[0]), Variable(name[0], quoted))
        if not text.startswith("${", offset):
            return self._consume_part(1, Opaque(()) if text.startswith("$[", offset) else Text("$", quoted))
        head = _BRACED(text, offset + 2)
        self._offset = head.end() if head else offset + 2
        with self._grammar.budget.enter_nesting_level():
            operand = self.parse_parts("}", quoted)
        if text.endswith("@P}", offset, self._offset) or text[offset + 2] in " \t\n|":
            raise ShellParseError("an expansion may run commands")
        return Variable(head[1] if head else "", quoted, head[2] if head and head[2] is not None else "?", operand)
