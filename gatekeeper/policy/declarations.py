"""The names that a policy declares: constants, facts, records and definitions."""

import keyword
import re
from collections.abc import Callable, Mapping
from typing import Any

from gatekeeper.expr.functions import ExpressionFunction
from gatekeeper.expr.scope import RESERVED_NAMES, Definition, SymbolTable
from gatekeeper.policy.checker import PolicyChecker
from gatekeeper.policy.model import Declaration, SourceLocation

_SIGNATURE = re.compile(r"([^\s(\[]+)\s*(?:\((.*)\)|\[(.*)\])?").fullmatch


def parse_signature(checker: PolicyChecker, key: str, location: SourceLocation) -> tuple[str, tuple[str, ...]]:
    """Split the declaration `key`, such as `name(a, b)`, into its name and parameters."""
    match = _SIGNATURE(key)
    parameter_text = (match[2] or match[3] or "").strip() if match else ""
    params = tuple(param.strip() for param in parameter_text.split(",")) if parameter_text else ()
    if not match or not all(map(str.isidentifier, params)) or len(set(params)) < len(params):
        hint = "write name, name(a, b) or name[a, b]; inside {}, put it in quotes"
        checker.add_error(location, f"cannot read '{key}'", hint, on_key=True)
    return match[1] if match else key, params


def declare_names(checker: PolicyChecker, functions: Mapping[str, Callable[..., Any]]) -> None:
    """Fill in the `names` and `declarations` of `checker` from the policy's files and the application's `functions`."""
    if clashes := RESERVED_NAMES & functions.keys():
        raise ValueError(f"an application function cannot be named {', '.join(sorted(clashes))}")
    locations: dict[str, SourceLocation] = {}

    def register_name(key: str, location: SourceLocation) -> tuple[str, tuple[str, ...]]:
        """Return the name and parameters in `key`, reporting a name that is invalid, reserved or a duplicate."""
        name, params = parse_signature(checker, key, location)
        first_location = locations.setdefault(name, location)
        overrides_constant = first_location.path == location.path == ("constants", name)
        if not name.isidentifier() or keyword.iskeyword(name):
            checker.add_error(location, f"'{name}' cannot be a name", "use letters, digits and _", on_key=True)
        elif name in RESERVED_NAMES or name in functions:
            checker.add_error(location, f"'{name}' is a built-in or application name", "choose another", on_key=True)
        elif first_location is not location and not overrides_constant:
            checker.add_error(
                location, f"'{name}' is already declared under {first_location.path[0]}", "rename one", on_key=True
            )
        return name, params

    constants = {
        register_name(key, location)[0]: value for key, value, location in checker.iterate_entries("constants")
    }
    declarations = checker.declarations
    for section in ("facts", "records"):
        for key, spec, location in checker.iterate_entries(section):
            name, keys = register_name(key, location)
            max_age, poll_interval = getattr(spec, "max_age", None), getattr(spec, "volatile", None)
            declarations[name] = Declaration(
                name, keys, section == "records", spec.about, spec.shared, max_age, location, poll_interval
            )
    definitions = {}
    for key, source, location in checker.iterate_entries("define"):
        name, params = register_name(key, location)
        definitions[name], locations[name] = Definition(params, checker.restore_line_breaks(location, source)), location
    checker.names = SymbolTable(
        constants,
        {name: len(d.keys) for name, d in declarations.items() if not d.is_record},
        {name: len(d.keys) for name, d in declarations.items() if d.is_record},
        definitions,
        {name: ExpressionFunction(function, 0, 64) for name, function in functions.items()},
    )
    checker.unchecked_definitions = {name: locations[name] for name in definitions}
