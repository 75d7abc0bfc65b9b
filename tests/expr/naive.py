"""A three-valued evaluator written straight from the definition. It shares nothing with the product."""

import ast
import operator

UNKNOWN = object()  # unknown, or an error
ORDERINGS = {ast.Lt: operator.lt, ast.GtE: operator.ge}


def apply_not(value):
    return not value if type(value) is bool else UNKNOWN


def apply_or(values):
    values = list(values)
    return True if any(v is True for v in values) else False if all(v is False for v in values) else UNKNOWN


def apply_and(values):
    return apply_not(apply_or(map(apply_not, values)))


def apply_equals(a, b):
    if a is UNKNOWN or b is UNKNOWN or type(a) is not type(b):
        return UNKNOWN
    return len(a) == len(b) and apply_and(map(apply_equals, a, b)) if type(a) is list else a == b


def apply_comparison(op, a, b):
    if op in (ast.NotEq, ast.NotIn):
        return apply_not(apply_comparison(ast.Eq if op is ast.NotEq else ast.In, a, b))
    if op is ast.Eq:
        return apply_equals(a, b)
    if op is ast.In:
        return apply_or(apply_equals(a, item) for item in b) if type(b) is list and a is not UNKNOWN else UNKNOWN
    return ORDERINGS[op](a, b) if type(a) is type(b) and type(a) in (int, str) else UNKNOWN


def evaluate_node(node, scope):
    """`scope` holds `args`, the set `done`, the mapping `order` and any loop variables."""

    def evaluate_child(part, **bound):
        return evaluate_node(part, {**scope, **bound})

    def evaluate_key(part):
        return str(result) if type(result := evaluate_child(part)) in (int, str) else UNKNOWN

    def evaluate_iterations(loop):
        """The filter's value and the element's, for each item."""
        (clause,) = loop.generators
        if type(items := evaluate_child(clause.iter)) is not list:
            return [(UNKNOWN, UNKNOWN)]
        bindings = [{clause.target.id: item} for item in items]
        return [
            (apply_and(evaluate_child(test, **b) for test in clause.ifs), evaluate_child(loop.elt, **b))
            for b in bindings
        ]

    match node:
        case ast.Constant(constant):
            return constant
        case ast.Name(name):
            return scope[name]
        case ast.Attribute(base, name):
            result = container.get(name) if type(container := evaluate_child(base)) is dict else None
            return UNKNOWN if result is None else result
        case ast.Subscript(_, index):
            return scope["order"].get(evaluate_key(index), UNKNOWN)
        case ast.UnaryOp(_, operand):
            return apply_not(evaluate_child(operand))
        case ast.BoolOp(op, operands):
            return (apply_and if type(op) is ast.And else apply_or)(map(evaluate_child, operands))
        case ast.Compare(left, [op], [right]):
            return apply_comparison(type(op), evaluate_child(left), evaluate_child(right))
        case ast.BinOp(left, _, right):
            a, b = evaluate_child(left), evaluate_child(right)
            return a + b if type(a) is type(b) and type(a) in (int, str, list) else UNKNOWN
        case ast.IfExp(test, then, otherwise):
            return (
                evaluate_child(then if test_value else otherwise)
                if type(test_value := evaluate_child(test)) is bool
                else UNKNOWN
            )
        case ast.ListComp():
            elements = [
                item if test is True else UNKNOWN for test, item in evaluate_iterations(node) if test is not False
            ]
            return UNKNOWN if UNKNOWN in elements else elements
        case ast.Call(ast.Name("all"), [loop]):
            return apply_and(apply_or([apply_not(test), item]) for test, item in evaluate_iterations(loop))
        case ast.Call(ast.Name("any"), [loop]):
            return apply_or(map(apply_and, evaluate_iterations(loop)))
        case ast.Call(ast.Name("len"), [operand]):
            return len(result) if type(result := evaluate_child(operand)) in (list, str) else UNKNOWN
        case ast.Call(ast.Name("done"), [operand]):
            return UNKNOWN if evaluate_key(operand) is UNKNOWN else evaluate_key(operand) in scope["done"]
        case ast.Call(ast.Name("known"), [ast.Subscript(_, index)]):
            return UNKNOWN if evaluate_key(index) is UNKNOWN else evaluate_key(index) in scope["order"]
        case ast.Call(ast.Name("has"), [field]):
            return evaluate_child(field) is not UNKNOWN
    raise AssertionError(ast.dump(node))
