"""The policy expression language: parsed and validated once, then compiled to closures.

`Parser` turns source text into a `Node` tree. `compile_expression` turns a `Node` into a closure `f(args, view)`, which
reads session state through a `View`. Evaluation is three-valued: a result that cannot be determined is an `Unknown`,
which lists its causes.
"""
