"""Derives preconditions by partial evaluation: a condition, with its facts left symbolic, becomes a Formula."""

from collections.abc import Iterable, Iterator
from typing import Any

from gatekeeper.eligibility.formulas import (
    FALSE,
    TRUE,
    Bound,
    Formula,
    Obstacle,
    ObstacleKind,
    PlanLiteral,
    get_leaves,
    join_formulas,
)
from gatekeeper.eligibility.limits import build_limit_obstacle
from gatekeeper.expr import values
from gatekeeper.expr.calendar_fields import CALENDAR_FIELDS
from gatekeeper.expr.compiler import (
    bind_loop_variables,
    compile_condition,
    compile_expression,
    evaluate_keys,
    is_call_count,
)
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.operations import Args as Args
from gatekeeper.expr.unknown import (
    EvaluationFailure,
    IndeterminateState,
    MissingRecord,
    RunningCallDependency,
    Unknown,
    UnparsedInput,
)
from gatekeeper.policy.model import Guard, Limit, Rule, Tool
from gatekeeper.regression.evidence import ObstacleExplainer
from gatekeeper.regression.waiting import compute_delay
from gatekeeper.state import approvals, usage
from gatekeeper.state.evaluation import EvaluationContext

# The literal "this tool has been called" is named by this prefix and the tool's name.
CALL_LITERAL_PREFIX = "calls:"

_USER_FUNCTIONS = frozenset({"said", "disclosed", "assistant_messages"})
_BOOLEAN_OPS = frozenset({"fact", "known", "not", "compare", "all", "any"})


class PreconditionBuilder:
    """Converts conditions into formulas over literals and obstacles.

    With `evidence`, each obstacle also carries the text and values that explain it.
    """

    def __init__(self, view: EvaluationContext, *, evidence: bool = False) -> None:
        self.view = view
        self.evidence = evidence
        # Set when a formula assumes a value that only a result or a missing argument determines.
        self.assumed = False
        # Set when facts decide a condition in a way that a formula cannot express, as in a sum.
        self.is_opaque = False
        # The reads of the known records on which a test has failed.
        self.failed_reads: list[Any] = []
        self._explainer = ObstacleExplainer(view)

    def build_tool_formula(self, tool: Tool, args: Args, fingerprint: str | None) -> Formula:
        """Return the precondition of calling `tool` with `args`.

        A guard that asks can also be passed by an approval, which is looked up by `fingerprint`.
        """
        self.view.tool = tool.name
        operands = []
        for guard in tool.enforced_guards:
            formula = self.build_guard_formula(guard, args)
            if guard.asks and formula != TRUE:
                formula = join_formulas(False, (formula, self._build_approval_formula(guard, formula, fingerprint)))
            operands.append(formula)
        return join_formulas(True, operands)

    def _build_approval_formula(self, guard: Rule | Limit, alternative: Formula, fingerprint: str | None) -> Formula:
        """Return TRUE if `guard` is approved for the call, FALSE if it was rejected, else an approval obstacle."""
        if fingerprint and (approval := approvals.get_latest_approval(self.view, fingerprint)):
            if approval.status == "rejected":
                return FALSE
            if approval.status == "approved" and approvals.covers_guards(self.view, fingerprint, [guard]):
                return TRUE
        return Obstacle("approval", f"'{guard.name}' needs an approval", alternative=alternative)

    def build_guard_formula(self, guard: Guard, args: Args) -> Formula:
        """Return the formula under which the rule or limit `guard` passes for `args`."""
        if isinstance(guard, Rule):
            if self.evidence:
                return self._build_explained_rule_formula(guard, args)
            return self.build_formula(guard.condition, True, args)
        assert isinstance(guard, Limit)
        claim = usage.evaluate_claim(guard, args, self.view)
        if type(claim) is Unknown:
            return self.build_knowledge_formula(claim)
        assert not isinstance(claim, Unknown)
        return TRUE if claim is None or claim.fits else build_limit_obstacle(claim, self.view)

    def _build_explained_rule_formula(self, rule: Rule, args: Args) -> Formula:
        """Return the formula of `rule`, with the obstacles from its `when` marked as premises."""
        formula: Formula = FALSE
        self._explainer.builds_sentences = rule.message is None
        if rule.when is not None:
            self._explainer.premise_rule = rule
            try:
                formula = self.build_formula(rule.when, False, args)
            finally:
                self._explainer.premise_rule = None
        if formula != TRUE and (rule.require is not None or rule.when is None):
            formula = join_formulas(False, (formula, self.build_formula(rule.require or rule.condition, True, args)))
        if not rule.condition.referenced_names.isdisjoint(CALENDAR_FIELDS):
            self._align_waits(formula, rule, args)
        return formula

    def _align_waits(self, formula: Formula, rule: Rule, args: Args) -> None:
        """Make each wait in `formula` last until all of `rule` passes: its hour and weekday must hold together."""
        waits = [leaf for leaf in get_leaves(formula) if type(leaf) is Obstacle and leaf.kind == "wait" and leaf.bound]
        if waits and (delay := compute_delay(rule.condition, True, args, self.view)):
            quotable = self._explainer.is_quotable(rule.condition, args)
            for obstacle in waits:
                obstacle.retry_after, obstacle.bound = delay, Bound("now", ">=", self.view.now + delay, quotable)

    def build_formula(self, node: Node, polarity: bool, args: Args) -> Formula:
        """Return the formula under which `node` evaluates to `polarity`."""
        op, operands = node.op, node.children
        if op == "not":
            return self.build_formula(operands[0], not polarity, args)
        if op == "and" or op == "or":
            return self._join_formulas(
                (op == "and") == polarity, (self.build_formula(operand, polarity, args) for operand in operands)
            )
        if op == "all" or op == "any":
            loop_unknowns = bind_loop_variables(node.value, operands[0], args, self.view)
            first_read_index = len(self.view.reads)
            item_formulas = (
                self.build_formula(operands[1], polarity, args)
                if unknown is None
                else self.build_knowledge_formula(unknown)
                for unknown in loop_unknowns
            )
            formula = self._join_formulas((op == "all") == polarity, item_formulas)
            if type(formula) is not PlanLiteral and formula == FALSE:
                return self._build_obstacle(node, polarity, args, first_read_index)
            return join_formulas(True, (self._build_frame_formula(operands[0], args), formula))
        if op == "fact":
            return self._build_literal_formula(node, polarity, args)
        if op == "known":
            return self._build_literal_formula(operands[0], polarity, args)
        if op == "if":
            return self._build_branch_formula(operands[0], (operands[1], polarity), (operands[2], polarity), args)
        if (
            op == "compare"
            and node.value == "=="
            and "fact" in node.referenced_names
            and all(map(_is_boolean, operands))
        ):
            return self._build_branch_formula(operands[0], (operands[1], polarity), (operands[1], not polarity), args)
        return self._build_atom_formula(node, polarity, args)

    def build_knowledge_formula(self, unknown: Unknown, arguments: Iterable[str] = ()) -> Formula:
        """Return a formula that resolves every cause of `unknown`.

        Set `assumed`, because the resolved value is assumed to satisfy the condition.
        """
        self.assumed = True
        formulas: list[Formula] = []
        for cause in unknown.causes:
            if type(cause) is MissingRecord:
                formulas.append(PlanLiteral(cause.record, cause.keys, True))
            elif type(cause) is RunningCallDependency:
                formulas.append(Obstacle("wait", "a call that this depends on is still running", calls=(cause.call,)))
            elif type(cause) is IndeterminateState:
                formulas.append(Obstacle("none", f"it is not known {cause.description}"))
            elif type(cause) is UnparsedInput:
                formulas.append(Obstacle("arguments", cause.text))
            elif type(cause) is EvaluationFailure:
                kind: ObstacleKind = "arguments" if cause.in_arguments else "none"
                formulas.append(Obstacle(kind, cause.text, is_error=True, arguments=tuple(arguments)))
        return join_formulas(True, formulas)

    def _join_formulas(self, is_conjunction: bool, operands: Iterable[Formula]) -> Formula:
        """Return the conjunction or disjunction of `operands`; a conjunction omits errors after a failed test."""
        return join_formulas(is_conjunction, _drop_guarded_errors(operands) if is_conjunction else operands)

    def _build_literal_formula(self, node: Node, polarity: bool, args: Args) -> Formula:
        """Return the literal for the fact or record `node`, with whatever is required to know its keys."""
        keys: Any
        keys, unknown = evaluate_keys(node, args, self.view)
        literal = PlanLiteral(node.value, keys, polarity)
        if unknown is not None:
            if not unknown.causes and None not in keys:
                return literal  # its keys are unbound arguments, so it is exact once they are bound
            return join_formulas(
                True, (self.build_knowledge_formula(unknown, node.argument_names), TRUE if None in keys else literal)
            )
        truth, running, _ = self.view.read_cell(self.view.policy.declarations[node.value], keys)
        if running and truth is not polarity:
            return self.build_knowledge_formula(Unknown(tuple(map(RunningCallDependency, running))))
        if node.children and "record" in node.children[0].referenced_names:
            return join_formulas(True, (self._build_frame_formula(node.children[0], args), literal))
        return literal

    def _build_branch_formula(
        self, test: Node, then: tuple[Node, bool], otherwise: tuple[Node, bool], args: Args
    ) -> Formula:
        """Return the formula for a conditional on `test`. `then` and `otherwise` are each a (node, polarity) pair."""
        if "fact" in test.referenced_names or "known" in test.referenced_names:
            branches = ((True, then), (False, otherwise))
            return join_formulas(
                False,
                (
                    join_formulas(True, (self.build_formula(test, t, args), self.build_formula(*branch, args)))
                    for t, branch in branches
                ),
            )
        test_value = compile_condition(test)(args, self.view)
        if type(test_value) is Unknown:
            return self.build_knowledge_formula(test_value, test.argument_names)
        return join_formulas(
            True,
            (self._build_frame_formula(test, args), self.build_formula(*(then if test_value else otherwise), args)),
        )

    def _build_frame_formula(self, node: Node, args: Args) -> Formula:
        """Evaluate `node`, and return the literals that must keep their values for its result to stand."""
        if "record" not in node.referenced_names and "fact" not in node.referenced_names:
            return TRUE
        first_read_index = len(self.view.reads)
        compile_expression(node)(args, self.view)
        return self._build_frame_from_reads(first_read_index)

    def _build_frame_from_reads(self, first_read_index: int) -> Formula:
        """Return the conjunction of the reads since `first_read_index` that some tool's effect could change."""
        producers = self.view.policy.producers
        literals = [
            PlanLiteral(declaration.name, keys, truth)
            for declaration, keys, truth, _ in self.view.reads[first_read_index:]
            if truth is not None and (declaration.name, not truth) in producers
        ]
        if not literals:
            return TRUE
        # Other values of these facts might do as well, so finding no plan that keeps them proves nothing.
        self.is_opaque |= any(not self.view.policy.declarations[literal.name].is_record for literal in literals)
        return join_formulas(True, literals)

    def _build_atom_formula(self, node: Node, polarity: bool, args: Args) -> Formula:
        """Return the formula for a test with no boolean structure: its frame if it holds, else what it lacks."""
        first_read_index = len(self.view.reads)
        value = compile_condition(node)(args, self.view)
        if value is polarity:
            return self._build_frame_from_reads(first_read_index)
        if type(value) is Unknown:
            if value.errors:  # a field may be missing only while a job is pending
                self._note_failed_test(node, args)
            return join_formulas(
                True,
                (
                    self._build_frame_from_reads(first_read_index),
                    self.build_knowledge_formula(value, node.argument_names),
                ),
            )
        call_literal = self._find_call_literal(node, polarity, args) if "calls" in node.referenced_names else None
        return call_literal or self._build_obstacle(node, polarity, args, first_read_index)

    def _find_call_literal(self, node: Node, polarity: bool, args: Args) -> PlanLiteral | None:
        """Return the literal for calling a tool, if more calls would satisfy a test such as `calls('x') > 0`."""
        if node.op != "compare" or node.value == "in" or not any(map(is_call_count, node.children)):
            return None
        count_index = 0 if is_call_count(node.children[0]) else 1
        sides = [compile_expression(operand)(args, self.view) for operand in node.children]
        if Unknown in map(type, sides):
            return None
        for extra_calls in (1, 2, 3, 2**32):
            incremented = [side + extra_calls * (index == count_index) for index, side in enumerate(sides)]
            if values.COMPARISONS[node.value](*incremented) is polarity:
                self.assumed |= extra_calls > 1
                return PlanLiteral(
                    CALL_LITERAL_PREFIX + compile_expression(node.children[count_index].children[0])(args, self.view),
                    (),
                    True,
                )
        return None

    def _build_obstacle(self, node: Node, polarity: bool, args: Args, first_read_index: int) -> Obstacle:
        """Return the obstacle for the failed test `node`, classified by what could change its value."""
        asks_user = "messages" in node.referenced_names or (
            polarity and not _USER_FUNCTIONS.isdisjoint(node.referenced_names)
        )
        obstacle = Obstacle(
            "user" if asks_user else "arguments" if node.is_argument_derived else "none",
            "",
            arguments=node.argument_names if not asks_user or _is_said_of_argument(node) else (),
        )
        for declaration, *_ in self.view.reads[first_read_index:]:
            if not declaration.is_record:
                obstacle.is_opaque = self.is_opaque = True
        if (
            obstacle.kind == "none"
            and "now" in node.referenced_names
            and (delay := compute_delay(node, polarity, args, self.view))
        ):
            obstacle.kind, obstacle.retry_after = "wait", delay
            obstacle.bound = Bound("now", ">=", self.view.now + delay, self._explainer.is_quotable(node, args))
        poll_interval = self._note_failed_test(node, args)
        if poll_interval and obstacle.kind == "none":
            obstacle.kind, obstacle.retry_after = "wait", poll_interval
        if self.evidence:
            self._explainer.explain_obstacle(obstacle, node, polarity, args)
        return obstacle

    def _note_failed_test(self, node: Node, args: Args) -> float | None:
        """Add the records that `node` reads to `failed_reads`.

        Return the poll interval of a volatile one that no remedy can read, since only waiting helps with that.
        """
        if "record" not in node.referenced_names and not node.has_free_variables:
            return None
        reads = [read for read in self._explainer.collect_reads(node, args) if read[0].is_record and read[2]]
        self.failed_reads += reads
        for declaration, *_ in reads:
            readers = self.view.policy.producers.get((declaration.name, True), ())
            if declaration.poll_interval and not any(tool.read_only or tool.suggest for tool, _ in readers):
                return float(declaration.poll_interval)
        return None


def _is_boolean(node: Node) -> bool:
    """Return whether `node` is a boolean constant, or a fact, `known`, `not`, comparison or quantifier."""
    return node.op in _BOOLEAN_OPS or (node.op == "const" and type(node.value) is bool)


def _drop_guarded_errors(operands: Iterable[Formula]) -> Iterator[Formula]:
    """Yield the conjuncts in `operands`, omitting errors that follow a failed test.

    In `has(args.x) and args.x > 0`, the second operand's error adds nothing once the first has failed.
    """
    failed = False
    for operand in operands:
        if type(operand) is not Obstacle:
            yield operand
        elif not (failed and operand.is_error):
            failed = failed or (operand.kind != "wait" and not operand.is_error)
            yield operand


def _is_said_of_argument(node: Node) -> bool:
    """Return whether `node` is `said(args.NAME)`, so that the user must write that argument's value."""
    return node.op == "apply" and node.value.name == "said" and node.children[0].argument is not None
