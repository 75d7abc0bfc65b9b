"""The abstract shell state at one point of a command line, merged over all execution paths."""

import posixpath
from collections.abc import Mapping
from typing import NamedTuple

from gatekeeper.matchers.shell.model import UNKNOWN, ShellText

MAX_DIRECTORIES = 16
UNKNOWN_VALUE = ShellText(UNKNOWN)


class ShellState(NamedTuple):
    """The possible working directories, the variables, and the commands known to have succeeded."""

    directories: tuple[str, ...]
    # A name that is missing is unknown. Keys that no variable can have hold options, functions and the directory stack.
    variables: Mapping[str, ShellText]
    # The commands that are sure to have succeeded.
    passed: frozenset[int] = frozenset()

    def set_variables(self, values: Mapping[str, ShellText]) -> "ShellState":
        """Return a copy of this state with the variables in `values` set."""
        return self._replace(variables={**self.variables, **values})

    @property
    def directory(self) -> str:
        """The working directory, or UNKNOWN if several are possible."""
        return self.directories[0] if len(self.directories) == 1 else UNKNOWN

    def locate_path(self, path: str) -> tuple[str, ...]:
        """Return `path` joined to each possible working directory."""
        if path.startswith(("/", "~")):
            return (path,)
        return tuple([UNKNOWN if start == UNKNOWN else posixpath.join(start, path) for start in self.directories])

    def enter_directory(self, path: str) -> "ShellState":
        """Return a copy of this state whose working directory is `path`."""
        return self._replace(directories=self.locate_path(path))


class ExitStates(NamedTuple):
    """The state after success and after failure. None where that cannot happen."""

    on_success: ShellState | None
    on_failure: ShellState | None
    output: ShellText = UNKNOWN_VALUE

    @property
    def merged_state(self) -> ShellState | None:
        """The state after the command whatever its status, or None if it never returns."""
        return join_states(self.on_success, self.on_failure)


def join_states(*states: ShellState | None) -> ShellState | None:
    """Merge the `states` that are not None into one that covers them all; None if there are none."""
    result = None
    for state in states:
        if state is not None:
            result = state if result is None or result is state else _merge_two_states(result, state)
    return result


def _merge_two_states(first: ShellState, second: ShellState) -> ShellState:
    """Return a state that covers both: either one's directories, and only the variables and successes they share."""
    directories = tuple(dict.fromkeys(first.directories + second.directories))
    variables = first.variables
    if variables is not second.variables:
        variables = {}
        for name in {**first.variables, **second.variables}:
            left, right = first.variables.get(name, UNKNOWN_VALUE), second.variables.get(name, UNKNOWN_VALUE)
            variables[name] = left if left == right else ShellText(UNKNOWN, left.sources | right.sources)
    return ShellState(
        directories if len(directories) <= MAX_DIRECTORIES else (UNKNOWN,), variables, first.passed & second.passed
    )
