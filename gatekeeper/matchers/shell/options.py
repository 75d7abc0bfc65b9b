"""Parse a program's arguments into flags, option values and operands."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from gatekeeper.matchers.shell.model import UNKNOWN, ShellText


class Option(NamedTuple):
    aliases: tuple[str, ...]
    # None without a value. Otherwise "r" or "w" for a file that is read or written, "d" for the working directory,
    # "sql" for a query, "sh" or "remote" for shell text that runs here or on another host, "?" if the value must be
    # attached, and "" for other text.
    value_kind: str | None


@cache
def parse_option_spec(spec: str) -> dict[str, Option]:
    """Parse `spec` into options by alias.

    In `r,R,recursive o,output=w`, each entry lists an option's aliases, then `=` if it takes a value.
    """
    table: dict[str, Option] = {}
    for entry in spec.split():
        names, equals, value_kind = entry.partition("=")
        aliases = tuple(
            name if name[0] == "-" else f"-{name}" if len(name) == 1 else f"--{name}" for name in names.split(",")
        )
        table |= dict.fromkeys(aliases, Option(aliases, value_kind if equals else None))
    return table


class ParsedArguments:
    """A program's arguments, parsed according to an option spec."""

    def __init__(self, words: Sequence[ShellText], spec: str, *, in_order: bool = False) -> None:
        """With `in_order`, the first operand ends the options, as for a program that runs another."""
        self._table = parse_option_spec(spec)
        # Every alias of each flag, and UNKNOWN if an unknown word may be a flag.
        self.flags: set[str] = set()
        self.option_values: list[tuple[Option, ShellText]] = []
        self.operands: list[ShellText] = []
        # By index, the operands that directly follow an undeclared option and may be its value, with that option.
        self.possible_values: dict[int, str] = {}
        rest, undeclared_flag = list(reversed(words)), ""
        while rest:
            word = rest.pop()
            if word.text == "--":
                break
            if word.text.startswith("-") and word.text != "-":
                undeclared_flag = self._parse_option(word, rest)
                continue
            if undeclared_flag:
                self.possible_values[len(self.operands)], undeclared_flag = undeclared_flag, ""
            self.operands.append(word)
            if word.text.startswith(UNKNOWN) and not word.candidate_files:
                self.flags.add(UNKNOWN)
            if in_order:
                break
        self.operands += reversed(rest)

    def has_flag(self, *flags: str) -> bool:
        """Return whether any of `flags` is present."""
        return not self.flags.isdisjoint(flags)

    def may_have_flag(self, *flags: str) -> bool:
        """Return whether any of `flags` is present, or an unknown word could be one."""
        return self.has_flag(UNKNOWN, *flags)

    def get_values(self, *flags: str) -> list[ShellText]:
        """Return the values passed to any of the options `flags`."""
        return [value for option, value in self.option_values if not set(flags).isdisjoint(option.aliases)]

    def get_typed_values(self, kind: str) -> list[ShellText]:
        """Return the values of the options whose `value_kind` is `kind`."""
        return [value for option, value in self.option_values if option.value_kind == kind]

    def _parse_option(self, word: ShellText, rest: list[ShellText]) -> str:
        """Record the options in `word`, and return the last one if it is undeclared and has no value."""
        name, equals, attached = word.text.partition("=")
        if name.startswith("--") or (len(name) > 2 and name in self._table):
            options = [self._table[name]] if name in self._table else self._resolve_abbreviation(name)
            self.flags.update(alias for option in options for alias in option.aliases)
            self._record_option(options[0], word._replace(text=attached) if equals else None, rest)
            return name if not equals and options[0].aliases[0] not in self._table else ""
        for index, letter in enumerate(word.text[1:256], 2):
            option = self._table.get(f"-{letter}") or Option((f"-{letter}",), None)
            if option.value_kind is not None:
                self._record_option(option, word._replace(text=word.text[index:]) if word.text[index:] else None, rest)
                return ""
            self._record_option(option, None, rest)
        if len(word.text) > 256:
            self.flags.add(UNKNOWN)
        return "" if f"-{word.text[-1]}" in self._table else f"-{word.text[-1]}"

    def _resolve_abbreviation(self, name: str) -> list[Option]:
        """Return every option that `name` may abbreviate. It takes a value only if there is exactly one."""
        options = list(dict.fromkeys(option for full, option in self._table.items() if full.startswith(name)))
        return options if len(options) == 1 else [Option((name,), None), *options]

    def _record_option(self, option: Option, value: ShellText | None, rest: list[ShellText]) -> None:
        """Record `option`, popping its value from `rest` if it requires one and `value` is None."""
        for alias in option.aliases:
            self.flags.add(UNKNOWN if UNKNOWN in alias else alias)
        if value is None and option.value_kind not in (None, "?") and rest:
            value = rest.pop()
        if value is not None:
            self.option_values.append((option, value))
