"""Adds to an obstacle the text, values and bound that explain its failed test."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any

from gatekeeper.eligibility.formulas import (
    Bound,
    Obstacle,
)
from gatekeeper.expr import values
from gatekeeper.expr.compiler import (
    compile_expression,
)
from gatekeeper.expr.nodes import MIRRORED_COMPARISONS, NEGATED_COMPARISONS, Node
from gatekeeper.expr.operations import Args as Args
from gatekeeper.expr.template import format_value
from gatekeeper.expr.unknown import (
    Unknown,
)
from gatekeeper.matchers import secrets
from gatekeeper.policy.model import Rule
from gatekeeper.regression import other_keys
from gatekeeper.regression.sentences import SentenceBuilder, format_source
from gatekeeper.state.evaluation import EvaluationContext

_MENTION_PHRASES = {"said": "the user wrote", "seen": "an earlier result showed"}
# What an expression may read that the model is never shown.
HIDDEN_INPUTS = frozenset({"context", "outside"})
_MAX_ITEM_LENGTH = 200
# A sentence about a test with one of these may quote a value or a declaration.
_QUOTED_OPS = frozenset({"record", "fact", "variable"})
_Describer = Callable[[SentenceBuilder, Node, bool], str]


class ObstacleExplainer:
    """Explains the failed tests of one rule at a time, quoting only what the model may see of `view`."""

    # The rule whose `when` is being explained.
    premise_rule: Rule | None = None
    # False for a rule with its own `message`, which replaces the sentences.
    builds_sentences = True

    def __init__(self, view: EvaluationContext) -> None:
        self.view = view

    def explain_obstacle(self, obstacle: Obstacle, node: Node, polarity: bool, args: Args) -> None:
        """Set the text, sentence, values and bound of `obstacle`, for the test `node` that lacks `polarity`."""
        obstacle.values = self._evaluate_operands(node, args)
        if node.op == "const":
            obstacle.text = "the rule applies to every such call"
            return
        if self.premise_rule and obstacle.kind in ("none", "arguments") and _selects_scope(self.premise_rule, node):
            # Other arguments would evade the rule, which is no remedy.
            obstacle.kind, obstacle.is_premise = "none", True
            obstacle.text = f"`{format_source(node)}` is {str(not polarity).lower()}"
            obstacle.sentence = self._describe_test(SentenceBuilder.describe_state, node, not polarity, args)
        else:
            obstacle.text = f"`{format_source(node)}` must be {str(polarity).lower()}"
            obstacle.sentence = self._describe_test(SentenceBuilder.describe_requirement, node, polarity, args)
            if polarity and node.op == "apply" and (phrase := _MENTION_PHRASES.get(node.value.name)):
                obstacle.text = f"`{format_source(node.children[0])}` must be something that {phrase}"
        if node.is_metered:
            items = ((variable.text, self._quote_loop_item(variable)) for variable in _find_item_variables(node))
            obstacle.text += "".join(f" for {name} = {item}" for name, item in items if item)
        if obstacle.kind == "arguments":
            obstacle.bound = self._derive_bound(node, polarity, args)
        elif obstacle.kind == "user" and polarity and (record := other_keys.find_keyed_record(node)):
            obstacle.bound = other_keys.find_matching_key(node, record, args, self.view)
            if obstacle.bound or other_keys.has_similar_mention(node, args, self.view):
                obstacle.kind = "arguments"
                obstacle.sentence += f", and the user gave another: choose its {record.children[0].argument}"

    def _describe_test(self, describe: _Describer, node: Node, polarity: bool, args: Args) -> str:
        """Return the sentence that `describe` builds for the test `node`."""
        if not self.builds_sentences:
            return ""
        if _QUOTED_OPS.isdisjoint(node.referenced_names):
            return _describe_static_test(describe, node, polarity)
        return describe(
            SentenceBuilder(self.view.policy.declarations, partial(self._quote_value, args)), node, polarity
        )

    def _quote_value(self, args: Args, node: Node) -> str | None:
        """Return the value of `node` as text, if it is an item of an argument or comes from shown records."""
        if node.source_collection and node.source_collection.argument:
            return self._quote_loop_item(node)
        if "record" not in node.referenced_names or node.may_contain_parsed_value or not self.is_quotable(node, args):
            return None
        value = compile_expression(node)(args, self.view)
        if type(value) in (Unknown, dict):
            return None
        under_secret_name = _reads_secret_field(node)
        plain_value = values.to_plain_value(value, str)
        return format_value(
            secrets.mask_value(plain_value, secrets.mask_with_stars, under_secret_name=under_secret_name)
        )

    def _quote_loop_item(self, variable: Node) -> str | None:
        """Return the masked value of the loop `variable` as text, or None if it is too long.

        Masking comes first: a secret that is truncated or separated from its argument's name is not detectable.
        """
        assert variable.source_collection
        item = self.view.variables[variable.value]
        if len(format_value(item, _MAX_ITEM_LENGTH + 1)) > _MAX_ITEM_LENGTH:
            return None
        masked = secrets.mask_value(
            item, secrets.mask_with_stars, under_secret_name=secrets.is_secret_name(variable.source_collection.argument)
        )
        return format_value(masked, 2 * _MAX_ITEM_LENGTH)

    def is_quotable(self, node: Node, args: Args) -> bool:
        """Return whether the model could derive the value of `node` from what it has been shown."""
        for part in _list_inputs(node):
            if part is None or not HIDDEN_INPUTS.isdisjoint(part.referenced_names):
                return False
        return all(source is None or self.view.was_shown(source) for _, _, _, source in self.collect_reads(node, args))

    def collect_reads(self, node: Node, args: Args) -> list[Any]:
        """Evaluate `node` and the collections of its loop variables, and return their reads of the state."""
        first_read_index = len(self.view.reads)
        for part in _list_inputs(node):
            if part and "record" in part.referenced_names:
                compile_expression(part)(args, self.view)
        return self.view.reads[first_read_index:]

    def _evaluate_operands(self, node: Node, args: Args) -> dict[str, Any]:
        """Return the values that decided the test `node`, keyed by their source text."""
        operand_values = {}
        for operand in node.explanatory_operands:
            value = compile_expression(operand)(args, self.view)
            if type(value) is not Unknown:
                operand_values[operand.text] = values.to_plain_value(value, str)
        return operand_values

    def _derive_bound(self, node: Node, polarity: bool, args: Args) -> Bound | None:
        """Return the bound that the comparison `node` places on an argument, or None if it places none."""
        if node.op != "compare" or node.children[0].is_argument_derived == node.children[1].is_argument_derived:
            return None
        (subject, other), relation = node.children, node.value
        if other.is_argument_derived:
            if relation == "in":
                return None
            subject, other, relation = other, subject, MIRRORED_COMPARISONS[relation]
        value = compile_expression(other)(args, self.view)
        if type(value) is Unknown:
            return None
        quotable = self.is_quotable(other, args)
        value = list(value) if type(value) is dict and relation == "in" else value
        return Bound(
            subject.argument or subject.text,
            relation if polarity else NEGATED_COMPARISONS[relation],
            values.to_plain_value(value, str),
            quotable,
        )


@lru_cache(maxsize=4096)
def _describe_static_test(describe: _Describer, node: Node, polarity: bool) -> str:
    """Return the sentence for a test `node` that quotes no value, and so is the same for every call."""
    return describe(SentenceBuilder({}, lambda operand: None), node, polarity)


@lru_cache(maxsize=4096)
def _reads_secret_field(node: Node) -> bool:
    """Return whether `node` reads a field whose name suggests a secret, such as `password`."""
    return any(part.op == "const" and secrets.is_secret_name(str(part.value)) for part in node.walk_tree())


def _selects_scope(rule: Rule, test: Node) -> bool:
    """Return whether `test`, in the `when` of `rule`, selects the calls that the rule is about.

    A rule that only denies may instead state its requirement in `when`, as `args.amount > 500` does.
    """
    is_selection = test.op == "compare" and test.value in ("==", "in") and test.children[0].argument is not None
    return rule.require is not None or rule.asks or is_selection or not test.is_argument_derived


@lru_cache(maxsize=4096)
def _list_inputs(node: Node) -> tuple[Node | None, ...]:
    """Return `node`, then the collection behind each of its free variables, or None for a variable without one."""
    inputs: list[Node | None] = [node]
    if node.has_free_variables:
        inner = {part.children[0] for part in node.walk_tree() if part.op in ("all", "any", "each")}
        for collection in {part.source_collection: None for part in node.walk_tree() if part.op == "variable"}:
            if collection not in inner:
                inputs += _list_inputs(collection) if collection else [None]
    return tuple(inputs)


@lru_cache(maxsize=4096)
def _find_item_variables(node: Node) -> Iterable[Node]:
    """Return the free variables in `node` that iterate over an argument, and so may be quoted."""
    inner = {operand.children[0] for operand in node.walk_tree() if operand.op in ("all", "any", "each")}
    outer = (
        operand for operand in node.walk_tree() if operand.source_collection and operand.source_collection not in inner
    )
    return {
        operand.value: operand for operand in outer if operand.source_collection and operand.source_collection.argument
    }.values()
