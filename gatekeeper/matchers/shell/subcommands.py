"""Select the specification of the subcommand that a program's arguments name."""

from gatekeeper.matchers.programs.model import ProgramSpec
from gatekeeper.matchers.shell.model import ShellText
from gatekeeper.matchers.shell.options import ParsedArguments


def pop_operand(words: list[ShellText], options: str) -> tuple[str | None, list[ShellText]]:
    """Return the first operand in `words`, or None, and the other words with the options before it kept."""
    operands = ParsedArguments(words, options, in_order=True).operands
    if not operands:
        return None, words
    return operands[0].text, words[: len(words) - len(operands)] + operands[1:]


def select_subcommand(spec: ProgramSpec, words: list[ShellText]) -> tuple[ProgramSpec, list[ShellText]]:
    """Return `spec` merged with the first of its `subcommands` that `words` name, and `words` without that name."""
    texts = {word.text for word in words} if spec.subcommands else ()
    for path, entry in spec.subcommands.items():
        levels = [names.split("|") for names in path.split()]
        if not all(any(name in texts for name in names) for names in levels):
            continue
        merged, rest = spec.merge_entry(entry), words
        for names in levels:
            operand, rest = pop_operand(rest, merged.options)
            if operand not in names:
                break
        else:
            return merged, rest
    return spec, words
