"""Enumerate and encode the tools to analyze. The name None stands for all tools that are not named."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from gatekeeper.analysis.smt.symbolic_state import SymbolicState
from gatekeeper.analysis.smt.terms import Term, encode_or
from gatekeeper.formatting import format_list
from gatekeeper.policy.builder import is_glob
from gatekeeper.policy.model import Guard, Policy, Tool


def list_named_tools(*policies: Policy) -> list[str]:
    """Return the tools that `policies` list, and the callable unlisted tools that their guards name."""
    names = [name for policy in policies for name in policy.tools]
    for policy in policies:
        if policy.unlisted_tools != "deny":
            names += (name for guard in policy.guards for name in guard.tools if not is_glob(name))
    return list(dict.fromkeys(names))


def get_callable_tool(policy: Policy, name: str | None) -> Tool | None:
    """Return the tool `name`, or None if `policy` denies it as unlisted.

    If `name` is None, return a generic unlisted tool with every guard that has a glob.
    """
    if name not in policy.tools and policy.unlisted_tools == "deny":
        return None
    if name is not None:
        return policy.get_tool(name)
    rules = [rule for rule in policy.rules.values() if get_glob_patterns(rule)]
    limits = [limit for limit in policy.limits.values() if get_glob_patterns(limit)]
    return replace(policy.unlisted, rules=rules, limits=limits, redactions=policy.redactions)


def get_glob_patterns(guard: Guard) -> list[str]:
    """Return the entries of `guard.tools` that are globs, sorted."""
    return sorted(filter(is_glob, guard.tools))


def generate_sample_tool_names(guards: Iterable[Guard]) -> list[str]:
    """Return tool names that the globs of `guards` are likely to match."""
    with_first_of_each_set = (
        re.sub(r"\[([^!]).*?]", r"\1", glob) for guard in guards for glob in get_glob_patterns(guard)
    )
    return [re.sub(r"[*?]|\[!.*?]", "x", glob) for glob in with_first_of_each_set]


def encode_tool_name(state: SymbolicState, name: str | None) -> Term:
    """Return a constant term for `name`, or a symbolic string if it is None."""
    return (
        state.encode_constant(name)
        if name is not None
        else state.define_term(f"(text {state.declare_uninterpreted('tool', sort='Int')})")
    )


def encode_guard_applies(state: SymbolicState, guard: Guard, name: str | None) -> Term:
    """Return a formula for whether `guard` applies: true for a named tool, or else a match of its globs."""
    return (
        "true"
        if name is not None
        else encode_or(_encode_glob_match(state, pattern) for pattern in get_glob_patterns(guard))
    )


def _encode_glob_match(state: SymbolicState, pattern: str) -> Term:
    """Return a formula for whether the symbolic name of an unlisted tool matches `pattern`."""
    if not pattern.strip("*"):
        return "true"
    tool = encode_tool_name(state, None)
    result = state.declare_uninterpreted(("glob", pattern), tool)
    state.tabulated_functions[result] = tool, partial(fnmatchcase, pat=pattern)
    if pattern.endswith("*") and not is_glob(pattern[:-1]):
        state.substring_tests.setdefault(tool, {})[result] = "startswith", pattern[:-1]
    elif pattern.startswith("*") and not is_glob(pattern[1:]):
        state.substring_tests.setdefault(tool, {})[result] = "endswith", pattern[1:]
    return f"(= {result} yes)"


def format_tool_names(names: Sequence[str | None]) -> str:
    """Return `names` as an English list, with None shown as "unlisted tools"."""
    return format_list(["unlisted tools" if name is None else name for name in names])
