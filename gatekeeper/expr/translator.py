"""Translate the supported subset of Python's AST to validated Nodes, and resolve names.

Each `_translate_<type>` method is dispatched by the lowercase name of the AST node type.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, cast

from gatekeeper.errors import suggest_name
from gatekeeper.expr import assembly, values
from gatekeeper.expr.assembly import MAX_NODES, OPERATORS, CompilationBudget, create_node
from gatekeeper.expr.calendar_fields import CALENDAR_FIELDS
from gatekeeper.expr.functions import FUNCTIONS, METHODS, OVERRIDABLE_FUNCTIONS, ExpressionFunction
from gatekeeper.expr.nodes import Callee, Node, Op
from gatekeeper.expr.scope import GLOBALS, LITERALS, SymbolTable
from gatekeeper.expr.syntax import (
    MAX_DEPTH,
    TOO_DEEP_MESSAGE,
    ExpressionError,
)

_MAX_UNKNOWN_NAMES = 10
_COMPARISONS = {ast.Eq: "==", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.In: "in", ast.Is: "=="}
_NEGATED_COMPARISONS = {ast.NotEq: "==", ast.NotIn: "in", ast.IsNot: "=="}
_ARITHMETIC = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.BitAnd: "&",
    ast.BitOr: "|",
}
_UNSUPPORTED_SYNTAX = {ast.JoinedStr: "an f-string", ast.Lambda: "`lambda`", ast.NamedExpr: "`:=`", ast.Starred: "`*`"}
slot_counter = itertools.count()

Variables = Mapping[str, Node]


class Translator:
    """Translates syntax under the declared `names`. With `outcome`, `result` and `text` are in scope."""

    def __init__(
        self,
        names: SymbolTable,
        *,
        outcome: bool = False,
        variables: Variables | None = None,
        budget: CompilationBudget | None = None,
    ) -> None:
        self.names = names
        self.outcome = outcome
        self.variables: Variables = variables or {}
        self._budget = budget or CompilationBudget()
        self._expansion_stack: list[str] = []
        self._unknown_name_errors: list[ExpressionError] = []
        self._in_bare_definition = False
        self._loop_collection: Node | None = None
        self._size = self._depth = self._loop_depth = 0

    def _translate_root(
        self, translate: Callable[[ast.expr, Variables], Node], syntax: ast.expr, variables: Variables
    ) -> Node:
        """Run `translate` on a complete expression, raise any collected errors, and enable metering."""
        self._size = self._depth = self._loop_depth = 0
        errors = self._unknown_name_errors = []
        try:
            node = translate(syntax, variables)
        except ExpressionError as error:
            # After an unknown name, another error may only be a consequence of it.
            errors = errors or [error]
        except RecursionError:
            errors = errors or [ExpressionError(TOO_DEEP_MESSAGE, "simplify it")]
        if errors:
            errors[0].additional_errors = errors[1:]
            raise errors[0]
        if self._loop_collection:
            assembly.meter_loop_body(node, self._loop_collection)
        elif node.size >= assembly.MIN_METERED_NODES:
            assembly.enable_metering(node)
        return node

    def _translate_node(self, syntax: ast.expr, variables: Variables) -> Node:
        """Dispatch `syntax` to the translator for its AST type, enforcing the size and depth limits."""
        translator = _TRANSLATORS.get(type(syntax))
        if translator is None:
            raise ExpressionError(
                f"{_UNSUPPORTED_SYNTAX.get(type(syntax), 'this')} is not part of the language", syntax=syntax
            )
        self._count_nodes(1, syntax)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ExpressionError(TOO_DEEP_MESSAGE, "simplify it", syntax)
        node = translator(self, syntax, variables)
        self._depth -= 1
        return node

    def _count_nodes(self, node_count: int, syntax: ast.expr) -> None:
        """Add `node_count` to the size of the expression and the policy. Raise ExpressionError over a limit."""
        self._size += node_count
        self._budget.remaining_nodes -= node_count
        if self._size > MAX_NODES or self._budget.remaining_nodes < 0:
            raise ExpressionError(assembly.TOO_LARGE_MESSAGE, "simplify it", syntax)

    def _translate_condition(self, syntax: ast.expr, variables: Variables) -> Node:
        """Translate `syntax`, raising ExpressionError if it can never be a boolean."""
        node = self._translate_node(syntax, variables)
        never_boolean = node.op == "each" or (node.op == "apply" and node.value.name in OPERATORS)
        if never_boolean or node.op in GLOBALS or (node.op == "const" and type(node.value) is not bool):
            raise ExpressionError(f"`{node.short_text}` is not true or false", "compare it with something", syntax)
        return node

    def _create_call(self, name: str, function: ExpressionFunction, children: Iterable[Node], syntax: ast.expr) -> Node:
        """Create the node that calls `function` with `children`, folded to a constant if possible."""
        callee = Callee(name, function, function is self.names.functions.get(name))
        return assembly.create_call_node(callee, children, syntax, self._budget)

    def _translate_operator(self, name: str, operands: Iterable[ast.expr], syntax: ast.expr, scope: Variables) -> Node:
        """Translate `operands`, and create the node that applies the operator `name` to them."""
        return self._create_call(
            name, OPERATORS[name], [self._translate_node(child, scope) for child in operands], syntax
        )

    def _translate_constant(self, syntax: ast.Constant, variables: Variables) -> Node:
        """Translate a literal to a `const` node. Raise ExpressionError unless JSON can represent it."""
        if not values.is_serializable_literal(syntax.value):
            raise ExpressionError("expected text, a finite number, true, false or null", syntax=syntax)
        return Node("const", syntax.value, (), syntax, False)

    def _translate_name(self, syntax: ast.Name, variables: Variables) -> Node:
        """Resolve a bare name to a variable, global, constant, definition, fact or record."""
        name, names = syntax.id, self.names
        if name in variables:
            # A node that is referenced twice is evaluated twice, so it counts twice.
            self._count_nodes(variables[name].size, syntax)
            return variables[name]
        if name in GLOBALS:
            return create_node(cast(Op, name), None, (), syntax)
        if name in LITERALS or name in names.constants:
            return create_node("const", LITERALS.get(name, names.constants.get(name)), (), syntax)
        if name == "assistant_messages" and (function := names.get_function(name)):
            return self._create_call(name, function, (), syntax)
        if name in ("result", "text"):
            if not self.outcome:
                raise ExpressionError(f"`{name}` exists only in effects and failed_if", syntax=syntax)
            return create_node("variable", name, (), syntax)
        return self._translate_declared_name(name, [], syntax, variables)

    def _translate_declared_name(
        self, name: str, operands: list[ast.expr], syntax: ast.expr, variables: Variables
    ) -> Node:
        """Translate a reference to the definition, fact or record `name` with `operands`.

        Unknown names are collected, so that several can be reported together.
        """
        names = self.names
        op: Literal["definition", "fact", "record"]
        if name in names.definitions:
            op, expected = "definition", len(names.definitions[name].params)
        elif name in names.facts:
            op, expected = "fact", names.facts[name]
        elif name in names.records:
            op, expected = "record", names.records[name]
        elif name == "_":
            raise ExpressionError("`_` is a key only in what an effect changes", syntax=syntax)
        else:
            expression_error = ExpressionError(f"unknown name '{name}'", names.suggest_name(name, variables), syntax)
            if self._expansion_stack or len(self._unknown_name_errors) >= _MAX_UNKNOWN_NAMES:
                raise expression_error
            self._unknown_name_errors.append(expression_error)
            return create_node(
                "record", name, [self._translate_node(operand, variables) for operand in operands], syntax
            )
        if len(operands) != expected:
            noun = "parameter" if op == "definition" else "key"
            raise ExpressionError(f"the {op} '{name}' takes {expected} {noun}(s), not {len(operands)}", syntax=syntax)
        children = [self._translate_node(operand, variables) for operand in operands]
        return (
            self._inline_definition(name, children, syntax)
            if op == "definition"
            else create_node(op, name, children, syntax)
        )

    def _inline_definition(self, name: str, operands: list[Node], syntax: ast.expr) -> Node:
        """Translate the body of the definition `name` with its parameters bound to `operands`."""
        if name in self._expansion_stack:
            raise ExpressionError(f"'{name}' is defined in terms of itself", syntax=syntax)
        self._expansion_stack.append(name)
        try:
            body = self._translate_definition_body(name, operands)
        except ExpressionError as error:
            expression_error = ExpressionError(error.message, error.suggestion, syntax)
            expression_error.definition = error.definition or name
            raise expression_error from None
        finally:
            self._expansion_stack.pop()
        self._budget.inlined_definitions.add(name)
        # Messages show a comparison or negation by its body, and any other value by the definition's name.
        if body.op in ("compare", "not"):
            return body
        node = body.copy_with_syntax(syntax)
        node.definition = None if operands else name
        return node

    def _translate_definition_body(self, name: str, operands: list[Node]) -> Node:
        """Translate the definition `name` for `operands`, or reuse an earlier translation for the same ones.

        Metering changes nodes, so a body is shared only where every use is metered: in a loop, or if it is large.
        """
        definition, shared_bodies = self.names.definitions[name], self._budget.shared_bodies
        key, size_before = (name, self.outcome, self._in_bare_definition, *operands), self._size
        if (shared := shared_bodies.get(key)) and (self._loop_depth or shared[0].size >= assembly.MIN_METERED_NODES):
            self._count_nodes(shared[1], definition.syntax)
            return shared[0]
        body = self._translate_node(definition.syntax, dict(zip(definition.params, operands, strict=True)))
        if self._loop_depth or body.size >= assembly.MIN_METERED_NODES:
            shared_bodies[key] = body, self._size - size_before
        return body

    def _translate_attribute(self, syntax: ast.Attribute, variables: Variables) -> Node:
        """Translate `a.b` to a field access, or to a calendar function if `a` is a time."""
        subject = self._translate_node(syntax.value, variables)
        if syntax.attr in CALENDAR_FIELDS and assembly.is_time(subject):
            return self._create_call(syntax.attr, METHODS[syntax.attr], [subject], syntax)
        key = Node("const", syntax.attr, (), ast.Constant(syntax.attr), False)
        return create_node("field", None, (subject, key), syntax)

    def _translate_subscript(self, syntax: ast.Subscript, variables: Variables) -> Node:
        """Translate `a[b]` to a record read, a slice or an item access."""
        base, index = syntax.value, syntax.slice
        if isinstance(base, ast.Name) and base.id not in variables:
            if base.id in self.names.facts:
                raise ExpressionError(f"'{base.id}' is a fact", f"write {base.id}(...)", syntax)
            if self.names.records.get(base.id):
                return self._translate_declared_name(
                    base.id, index.elts if type(index) is ast.Tuple else [index], syntax, variables
                )
        if isinstance(index, ast.Slice):
            bounds = [bound or ast.Constant(None) for bound in (index.lower, index.upper, index.step)]
            return self._translate_operator("slice", [base, *bounds], syntax, variables)
        return create_node(
            "field", None, (self._translate_node(base, variables), self._translate_node(index, variables)), syntax
        )

    def _translate_call(self, syntax: ast.Call, variables: Variables) -> Node:
        """Translate a call of a method, a function, `has`, `known`, `all`, `any`, a fact or a definition."""
        callee = syntax.func
        if isinstance(callee, ast.Attribute):
            if callee.attr not in METHODS:
                raise ExpressionError(f"unknown method '{callee.attr}'", suggest_name(callee.attr, METHODS), syntax)
            subject = self._translate_node(callee.value, variables)
            # The function `matches` takes a regular expression, and the method a glob.
            name = f".{callee.attr}" if callee.attr in FUNCTIONS else callee.attr
            return self._translate_function_call(name, METHODS[callee.attr], [subject], syntax, variables)
        if not isinstance(callee, ast.Name) or callee.id in variables:
            raise ExpressionError("only a function, a method, a fact or a definition can be called", syntax=syntax)
        name = callee.id
        if function := self.names.get_function(name):
            leading_operands = [create_node("args", "with nulls", (), ast.Name("args"))] if name == "repeats" else []
            return self._translate_function_call(name, function, leading_operands, syntax, variables)
        # `_origin` is the built-in function even where a policy that includes this one declares `origin`.
        if name[0] == "_" and name[1:] in OVERRIDABLE_FUNCTIONS and not self.names.is_declared(name):
            return self._translate_function_call(name[1:], OVERRIDABLE_FUNCTIONS[name[1:]], [], syntax, variables)
        if syntax.keywords and self.names.is_declared(name):
            raise ExpressionError(f"'{name}' takes no keyword arguments", syntax=syntax)
        if name in ("has", "known", "all", "any"):
            if len(syntax.args) != 1 or syntax.keywords:
                raise ExpressionError(f"{name}() takes one argument", syntax=syntax)
            translate = self._translate_quantifier if name in ("all", "any") else self._translate_presence_test
            return translate(cast(Op, name), syntax.args[0], syntax, variables)
        if name in self.names.records:
            raise ExpressionError(f"'{name}' is a record", f"write {name}[...]", syntax)
        return self._translate_declared_name(name, syntax.args, syntax, variables)

    def _translate_function_call(
        self, name: str, function: ExpressionFunction, leading_operands: list[Node], syntax: ast.Call, scope: Variables
    ) -> Node:
        """Validate the arguments in `syntax` and create a call of `function`, after `leading_operands`."""
        min_arguments, max_arguments = function.min_arguments, function.max_arguments
        if not min_arguments <= len(syntax.args) <= max_arguments:
            expected = min_arguments if min_arguments == max_arguments else f"{min_arguments} to {max_arguments}"
            raise ExpressionError(f"{name}() takes {expected} argument(s), not {len(syntax.args)}", syntax=syntax)
        keywords: dict[str | None, ast.expr] = {keyword.arg: keyword.value for keyword in syntax.keywords}
        operands = list(syntax.args)
        if function.keyword:
            operands.append(keywords.pop(function.keyword[0], ast.Constant(function.keyword[1])))
        if keywords:
            raise ExpressionError(f"{name}() has no argument '{next(iter(keywords))}'", syntax=syntax)
        node = self._create_call(
            name, function, leading_operands + [self._translate_node(child, scope) for child in operands], syntax
        )
        if name == "repeats" or (
            name == "get" and leading_operands[0].op != "const" and not leading_operands[0].is_argument_derived
        ):
            node.is_argument_derived = False
        return node

    def _translate_presence_test(self, name: Op, operand: ast.expr, syntax: ast.expr, variables: Variables) -> Node:
        """Translate `has(field)` or `known(record)`, as selected by `name`."""
        node = self._translate_node(operand, variables)
        if name == "has" and node.op == "field":
            return create_node("has", None, node.children, syntax)
        if name == "known" and node.op == "record":
            return create_node("known", None, [node], syntax)
        if self._in_bare_definition and node.op == "variable":
            return node
        expected = "a field, as in has(args.cc)" if name == "has" else "a record, as in known(order[args.id])"
        raise ExpressionError(f"{name}() takes {expected}", syntax=syntax)

    def _translate_quantifier(self, op: Op, operand: ast.expr, syntax: ast.expr, variables: Variables) -> Node:
        """Translate `all(operand)` or `any(operand)`, as selected by `op`."""
        if isinstance(operand, ast.GeneratorExp | ast.ListComp):
            return self._translate_comprehension(op, operand.elt, operand.generators, syntax, variables)
        if isinstance(operand, ast.List | ast.Tuple):
            children = [self._translate_condition(element, variables) for element in operand.elts]
            return create_node("and" if op == "all" else "or", None, children, syntax)
        collection, slot = self._translate_node(operand, variables), next(slot_counter)
        return create_node(
            op, slot, (collection, Node("variable", slot, (), operand, collection.is_argument_derived)), syntax
        )

    def _translate_comprehension(
        self, op: Op, element: ast.expr, clauses: list[ast.comprehension], syntax: ast.expr, outer: Variables
    ) -> Node:
        """Translate `element` under the `for` `clauses` to nested loop nodes of type `op`, with their filters."""
        if not clauses:
            return (
                self._translate_operator("[]", [element], syntax, outer)
                if op == "each"
                else self._translate_condition(element, outer)
            )
        if len(clauses) > MAX_DEPTH // 8 or clauses[0].is_async:
            raise ExpressionError("this comprehension is not part of the language", syntax=syntax)
        collection, variables = self._translate_node(clauses[0].iter, outer), dict(outer)
        slots = self._bind_loop_target(clauses[0].target, collection, variables)
        self._loop_depth += 1
        body = self._translate_comprehension(op, element, clauses[1:], syntax, variables)
        if filters := [self._translate_condition(test, variables) for test in clauses[0].ifs]:
            test = create_node("and", None, filters, clauses[0].ifs[0])
            if op == "each":
                body = create_node("if", None, (test, body, create_node("const", [], (), syntax)), syntax)
            elif op == "all":
                body = create_node("or", None, (create_node("not", None, [test], syntax), body), syntax)
            else:
                body = create_node("and", None, (test, body), syntax)
        self._loop_depth -= 1
        assembly.meter_loop_body(body, collection)
        return create_node(op, slots, (collection, body), syntax)

    def _bind_loop_target(
        self, target: ast.expr, collection: Node, variables: dict[str, Node], is_whole_item: bool = True
    ) -> Any:
        """Add the loop variables of `target` to `variables`, and return their slot or tuple of slots."""
        if isinstance(target, ast.Tuple | ast.List):
            return tuple(self._bind_loop_target(element, collection, variables, False) for element in target.elts)
        if not isinstance(target, ast.Name) or target.id in GLOBALS:
            raise ExpressionError("this cannot be a loop's variable", "choose another name", target)
        variable = variables[target.id] = Node(
            "variable", next(slot_counter), (), target, collection.is_argument_derived
        )
        variable.set_source_collection(collection, is_whole_item)
        return variable.value

    def _translate_listcomp(self, syntax: ast.ListComp | ast.SetComp, variables: Variables) -> Node:
        """Translate a list comprehension to an `each` loop node."""
        return self._translate_comprehension("each", syntax.elt, syntax.generators, syntax, variables)

    _translate_generatorexp = _translate_listcomp

    def _translate_setcomp(self, syntax: ast.SetComp, variables: Variables) -> Node:
        """Translate a set comprehension to `set()` applied to a list comprehension."""
        return self._create_call("set", FUNCTIONS["set"], [self._translate_listcomp(syntax, variables)], syntax)

    def _translate_dictcomp(self, syntax: ast.DictComp, variables: Variables) -> Node:
        """Translate a dict comprehension to `dict()` applied to a list of [key, value] pairs."""
        pair = ast.copy_location(ast.List([syntax.key, syntax.value]), syntax)
        pairs = self._translate_comprehension("each", pair, syntax.generators, syntax, variables)
        return self._create_call("dict", FUNCTIONS["dict"], [pairs], syntax)

    def _translate_list(self, syntax: ast.List | ast.Set, variables: Variables) -> Node:
        return self._translate_operator("[]", syntax.elts, syntax, variables)

    _translate_tuple = _translate_list

    def _translate_set(self, syntax: ast.Set, variables: Variables) -> Node:
        return self._create_call("set", FUNCTIONS["set"], [self._translate_list(syntax, variables)], syntax)

    def _translate_dict(self, syntax: ast.Dict, variables: Variables) -> Node:
        """Translate a dict literal to `dict()` applied to its [key, value] pairs. `**` is an error."""
        pairs: list[ast.expr] = []
        for key, value in zip(syntax.keys, syntax.values, strict=True):
            if key is None:
                raise ExpressionError("`**` is not part of the language", syntax=syntax)
            pairs.append(ast.copy_location(ast.List([key, value]), key))
        return self._create_call(
            "dict", FUNCTIONS["dict"], [self._translate_operator("[]", pairs, syntax, variables)], syntax
        )

    def _translate_boolop(self, syntax: ast.BoolOp, variables: Variables) -> Node:
        children = [self._translate_condition(operand, variables) for operand in syntax.values]
        return create_node("and" if isinstance(syntax.op, ast.And) else "or", None, children, syntax)

    def _translate_unaryop(self, syntax: ast.UnaryOp, variables: Variables) -> Node:
        """Translate `not`, unary `-` or unary `+`. `~` is an error."""
        if isinstance(syntax.op, ast.Not):
            return create_node("not", None, [self._translate_condition(syntax.operand, variables)], syntax)
        if isinstance(syntax.op, ast.Invert):
            raise ExpressionError("`~` is not part of the language", "write `not`", syntax)
        name = "negative" if isinstance(syntax.op, ast.USub) else "positive"
        return self._translate_operator(name, [syntax.operand], syntax, variables)

    def _translate_binop(self, syntax: ast.BinOp, variables: Variables) -> Node:
        """Translate an arithmetic or set operator. Raise ExpressionError for an unsupported one."""
        symbol = _ARITHMETIC.get(type(syntax.op))
        if symbol is None:
            raise ExpressionError(
                "this operator is not part of the language", f"use {' '.join(values.ARITHMETIC)}", syntax
            )
        return self._translate_operator(symbol, [syntax.left, syntax.right], syntax, variables)

    def _translate_ifexp(self, syntax: ast.IfExp, variables: Variables) -> Node:
        branches = [self._translate_node(branch, variables) for branch in (syntax.body, syntax.orelse)]
        return create_node("if", None, [self._translate_condition(syntax.test, variables), *branches], syntax)

    def _translate_compare(self, syntax: ast.Compare, variables: Variables) -> Node:
        """Translate a comparison. A chain becomes an `and`, and comparing an argument with null a `has` test."""
        if len(syntax.ops) > 1:
            comparisons = zip([syntax.left, *syntax.comparators], syntax.ops, syntax.comparators, strict=False)
            pairs = [ast.copy_location(ast.Compare(left, [op], [right]), left) for left, op, right in comparisons]
            return create_node("and", None, [self._translate_node(pair, variables) for pair in pairs], syntax)
        left, right = (
            self._translate_node(syntax.left, variables),
            self._translate_node(syntax.comparators[0], variables),
        )
        op = type(syntax.ops[0])
        negated, symbol = op in _NEGATED_COMPARISONS, _NEGATED_COMPARISONS.get(op) or _COMPARISONS[op]
        if op in (ast.Is, ast.IsNot) and not (right.op == "const" and type(right.value) in (bool, type(None))):
            raise ExpressionError("`is` goes only with null, true and false", "write ==", syntax)
        assembly.check_comparison(left, right, syntax)
        # `not` supplies the negation, so the comparison's own text is the positive one.
        positive = ast.Compare(syntax.left, [ast.In() if symbol == "in" else ast.Eq()], syntax.comparators)
        node = create_node("compare", symbol, (left, right), positive if negated else syntax)
        for subject, other in ((left, right), (right, left)):
            is_argument = subject.op == "field" and subject.children[0].is_argument_derived
            if symbol == "==" and is_argument and other.op == "const" and other.value is None:
                # A null argument counts as absent.
                present = ast.Call(ast.Name("has"), [subject.syntax], [])
                node, negated = create_node("has", None, subject.children, present), not negated
        return create_node("not", None, [node], syntax) if negated else node


_TRANSLATORS: dict[type, Callable[[Translator, Any, Variables], Node]] = {
    kind: translator
    for kind in ast.expr.__subclasses__()
    if (translator := getattr(Translator, f"_translate_{kind.__name__.lower()}", None))
}
