"""Describes a test in English for the model, from the declarations' `about` and the values that it may see."""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta

from gatekeeper.expr.nodes import MIRRORED_COMPARISONS, NEGATED_COMPARISONS, Node
from gatekeeper.expr.template import format_value
from gatekeeper.expr.values import to_plain_value
from gatekeeper.policy.model import Declaration

RELATION_PHRASES = {
    "<": "less than",
    "<=": "at most",
    ">": "more than",
    ">=": "at least",
    "==": "exactly",
    "!=": "other than",
    "in": "one of",
    "not in": "none of",
}
_TIME_PHRASES = {**RELATION_PHRASES, "<": "before", "<=": "no later than", ">": "after", ">=": "no earlier than"}
_LEAF_PHRASES = {
    "args": "the arguments",
    "context": "the session's context",
    "messages": "the user's messages",
    "now": "the current time",
    "tool": "the tool",
}
# By function, a template for its result. The fields are its operands.
_VALUE_TEMPLATES = {
    **dict.fromkeys(("time", "str", "int", "float", "list", "set", "sorted", "lower", "upper", "strip"), "{0}"),
    **dict.fromkeys(("casefold", "path", "url", "shell", "sql"), "{0}"),
    "+": "{0} plus {1}",
    "-": "{0} minus {1}",
    "*": "{0} times {1}",
    "/": "{0} divided by {1}",
    "//": "{0} divided by {1}, rounded down",
    "%": "the remainder of {0} divided by {1}",
    "&": "the items in both {0} and {1}",
    "|": "the items in {0} or {1}",
    "abs": "the absolute value of {0}",
    "round": "{0}, rounded",
    "ceil": "{0}, rounded up",
    "floor": "{0}, rounded down",
    "findall": "the matches of {1} in {0}",
    **dict.fromkeys(("split", "rsplit"), "the parts of {0}"),
    "splitlines": "the lines of {0}",
    **{name: f"the {name} of {{0}}" for name in ("keys", "values")},
    "len": "the length of {0}",
    "sum": "the total of {0}",
    "calls": "the number of calls of {0}",
    "repeats": "the number of identical earlier calls",
    "assistant_messages": "your messages to the user",
    **{name: f"the {name} of {{0}}" for name in ("weekday", "hour", "date")},
}
# By function, the predicate about its first operand: (after "must", as a statement). The field is its second operand.
_PREDICATES = {
    "said": ("be something that the user wrote", "is something that the user wrote"),
    "seen": ("be something that an earlier result showed", "is something that an earlier result showed"),
    "disclosed": ("be told to the user before their next message", "has been told to the user"),
    "matches": ("match the pattern {}", "matches the pattern {}"),
    ".matches": ("match {}", "matches {}"),
    "contains": ("contain {}", "contains {}"),
    "startswith": ("start with {}", "starts with {}"),
    "endswith": ("end with {}", "ends with {}"),
    "under": ("be under {}", "is under {}"),
    "isdigit": ("consist of digits", "consists of digits"),
    "isalpha": ("consist of letters", "consists of letters"),
    "isalnum": ("consist of letters and digits", "consists of letters and digits"),
    "isascii": ("be ASCII", "is ASCII"),
    "islower": ("be in lower case", "is in lower case"),
    "isupper": ("be in upper case", "is in upper case"),
    "within": ("be within {}", "is within {}"),
}
_MAX_CONSTANT_LENGTH = 120
# What `ast.unparse` makes of '\b' and of an escape that Python does not decode, such as '\d'.
_UNPARSED_ESCAPE = re.compile(r"""\\(?:(x08)|\\(?=([^\\'"abfnrtvxuUN0-7]))|.)""")


def format_source(node: Node) -> str:
    """Return the source text of `node`, with the escapes of its patterns as the policy wrote them."""
    if "\\" not in node.text:
        return node.text
    return _UNPARSED_ESCAPE.sub(lambda match: r"\b" if match[1] else "\\" if match[2] else match[0], node.text)


class SentenceBuilder:
    """Builds sentences about tests. `quote_value` returns an operand's value as text if the model may see it."""

    def __init__(self, declarations: Mapping[str, Declaration], quote_value: Callable[[Node], str | None]) -> None:
        self._declarations, self._quote_value = declarations, quote_value

    def describe_requirement(self, test: Node, polarity: bool) -> str:
        """Return the sentence that `test` must evaluate to `polarity`."""
        subject, (predicate, _), is_positive = self._split_test(test, polarity)
        return f"{subject} must {'' if is_positive else 'not '}{predicate}"

    def describe_state(self, test: Node, polarity: bool) -> str:
        """Return the statement that `test` evaluates to `polarity`."""
        subject, (infinitive, predicate), is_positive = self._split_test(test, polarity)
        if is_positive:
            return f"{subject} {predicate}"
        return f"{subject} is not {infinitive[3:]}" if infinitive[:3] == "be " else f"{subject} does not {infinitive}"

    def _describe_condition(self, condition: Node, polarity: bool = True) -> str:
        """Return the statement that `condition`, which may combine tests, evaluates to `polarity`."""
        if condition.op == "not":
            return self._describe_condition(condition.children[0], not polarity)
        if condition.op in ("and", "or"):
            conjunction = " and " if (condition.op == "and") == polarity else " or "
            return f"({conjunction.join(self._describe_condition(part, polarity) for part in condition.children)})"
        return self.describe_state(condition, polarity)

    def _split_test(self, test: Node, polarity: bool) -> tuple[str, tuple[str, str], bool]:
        """Return the subject of `test`, both forms of its predicate, and whether that is affirmed."""
        operands = test.children
        if test.op == "compare":
            return self._split_comparison(test, polarity)
        if test.op == "has":
            return self._describe_field(test), ("be given", "is given"), polarity
        if test.op == "apply" and not test.value.is_external and (forms := _PREDICATES.get(test.value.name)):
            operand = self._describe_operand(operands[1]) if "{}" in forms[0] else ""
            # The model would tell the user a stored value that they are to confirm, such as a phone number.
            is_check = test.value.name == "said" and "record" in operands[0].referenced_names
            subject = (self.describe_value if is_check else self._describe_operand)(operands[0])
            return subject, (forms[0].format(operand), forms[1].format(operand)), polarity
        if test.op in ("all", "any"):
            quantifier = f"{'every' if test.op == 'all' else 'some'} item"
            # The loop variable has no value here, so the body is described without values.
            body = SentenceBuilder(self._declarations, lambda operand: None)._describe_condition(operands[1])
            forms = (f"have {quantifier} such that {body}", f"has {quantifier} such that {body}")
            return self.describe_value(operands[0]), forms, polarity
        truth = str(polarity).lower()
        return self.describe_value(test), (f"be {truth}", f"is {truth}"), True

    def _split_comparison(self, test: Node, polarity: bool) -> tuple[str, tuple[str, str], bool]:
        """Return the subject of the comparison `test`, both forms of its predicate, and whether that is affirmed."""
        (left, right), relation = test.children, test.value
        if relation == "in" and left.op == "const":
            item = self._describe_operand(left)
            return self._describe_operand(right), (f"contain {item}", f"contains {item}"), polarity
        if relation != "in" and (left.op == "const" or (right.is_argument_derived and not left.is_argument_derived)):
            left, right, relation = right, left, MIRRORED_COMPARISONS[relation]
        subject, other = self._describe_operand(left), self._describe_operand(right)
        if relation == "==":
            return subject, (f"be {other}", f"is {other}"), polarity
        is_time = any(side.op == "now" or (side.op == "apply" and side.value.name == "time") for side in (left, right))
        phrase = (_TIME_PHRASES if is_time else RELATION_PHRASES)[
            relation if polarity else NEGATED_COMPARISONS[relation]
        ]
        return subject, (f"be {phrase} {other}", f"is {phrase} {other}"), True

    def _describe_operand(self, node: Node) -> str:
        """Return the noun phrase for `node`, followed by its value if that may be quoted."""
        value = None if node.op == "variable" else self._quote_value(node)
        return self.describe_value(node) if value is None else f"{self.describe_value(node)} ({value})"

    def describe_value(self, node: Node) -> str:
        """Return a noun phrase for `node`, or its source text if there is none."""
        if node.op == "const":
            return _describe_constant(node)
        if node.op in _LEAF_PHRASES:
            return _LEAF_PHRASES[node.op]
        if node.op in ("record", "fact"):
            return self._declarations[node.value].about.rstrip(". ") or f"the {_split_words(node.value)}"
        if node.op == "field" or (node.op == "apply" and node.value.name == "get"):
            return self._describe_field(node)
        if node.op == "variable" and node.source_collection:
            item, collection = self._quote_value(node), self.describe_value(node.source_collection)
            return f"the item {item} of {collection}" if item else f"an item of {collection}"
        if node.op == "if":
            test, first, second = node.children
            condition = self._describe_condition(test)
            return f"{self.describe_value(first)} if {condition}, and otherwise {self.describe_value(second)}"
        if node.op == "apply" and node.value.name in ("min", "max") and not node.value.is_external:
            operands = (part for part in node.children if part.op != "const" or part.value is not None)  # no `default`
            return f"the {node.value.name}imum of {' and '.join(map(self.describe_value, operands))}"
        if node.op == "each":
            return f"the values from {self.describe_value(node.children[0])}"
        if node.op == "apply" and not node.value.is_external and (template := _VALUE_TEMPLATES.get(node.value.name)):
            return template.format(*map(self.describe_value, node.children))
        return f"`{format_source(node)}`"

    def _describe_field(self, node: Node) -> str:
        """Return a noun phrase for the field access `node`, such as "the status of the order"."""
        container, key = node.children[:2]
        if key.op != "const" or type(key.value) is not str:
            is_last = key.op == "const" and key.value == -1
            return f"{'the last' if is_last else 'an'} entry of {self.describe_value(container)}"
        if container.op == "args":
            return key.value
        if container.op == "context":
            return f"the session's {_split_words(key.value)}"
        return f"the {_split_words(key.value)} of {self.describe_value(container)}"


def _describe_constant(node: Node) -> str:
    """Return the value of the constant `node`, or its name if the value is long."""
    if node.is_literal and "\\" in node.text:
        return format_source(node)
    if type(node.value) is timedelta:
        return format_source(node).removeprefix("duration('").removesuffix("')")
    value = format_value(to_plain_value(node.value, str), _MAX_CONSTANT_LENGTH + 1)
    return value if node.is_literal or len(value) <= _MAX_CONSTANT_LENGTH else f"the policy's {format_source(node)}"


def _split_words(name: str) -> str:
    """Return `name` with its underscores replaced by spaces."""
    return name.replace("_", " ")
