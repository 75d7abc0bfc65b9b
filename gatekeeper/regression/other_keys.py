"""Detects that `said(record[args.key].field)` fails because the model chose the wrong key."""

import re
from itertools import islice
from typing import Any

from gatekeeper.eligibility.formulas import Bound
from gatekeeper.expr.compiler import compile_condition, compile_expression
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.operations import Args
from gatekeeper.state import cells
from gatekeeper.state.evaluation import EvaluationContext

_MAX_KEYS = 100
_MAX_MESSAGES = 16
# A shorter value, or one without a digit, has a format that ordinary text matches too often.
_IDENTIFIER = re.compile(r"(?=.*\d).{6,64}")


def find_keyed_record(test: Node) -> Node | None:
    """Return the record in `test` if that is `said` of a field of a record whose only key is an argument."""
    if test.op != "apply" or test.value.name != "said" or test.children[0].op != "field":
        return None
    node = test.children[0]
    while node.op == "field":
        node = node.children[0]
    return node if node.op == "record" and len(node.children) == 1 and node.children[0].argument else None


def find_matching_key(test: Node, record: Node, args: Args, view: EvaluationContext) -> Bound | None:
    """Return the bound that selects a known instance of `record` for which `test` holds, or None."""
    declaration, argument = view.policy.declarations[record.value], str(record.children[0].argument)
    if declaration.shared:
        return None
    scratch_view = view.fork()
    for (key,) in islice(cells.list_stored_keys(view.rows, declaration.table), _MAX_KEYS):
        if key is not None and compile_condition(test)({**args, argument: key}, scratch_view) is True:
            is_shown = view.was_shown(view.read_cell(declaration, (key,))[2])
            return Bound(argument, "==", _restore_type(key, args.get(argument)), is_shown)
    return None


def has_similar_mention(test: Node, args: Args, view: EvaluationContext) -> bool:
    """Return whether the user recently wrote a value in the same format as the one that `test` requires."""
    value = compile_expression(test.children[0])(args, view)
    if type(value) is not str or not _IDENTIFIER.fullmatch(value):
        return False
    pattern = "".join(r"\d" if c.isdecimal() else r"[^\W\d]" if c.isalpha() else re.escape(c) for c in value)
    search = re.compile(rf"(?<!\w){pattern}(?!\w)").search
    return any(map(search, view.get_user_messages()[-_MAX_MESSAGES:]))


def _restore_type(key: str, example: Any) -> Any:
    """Return `key` as an integer if `example` is one and `key` is numeric, or else unchanged."""
    return int(key) if type(example) is int and re.fullmatch(r"-?[0-9]{1,18}", key) else key
