"""Derive the effects of each statement from its sqlglot syntax tree."""

import logging
import re
from collections.abc import Iterable, Sequence
from contextvars import ContextVar

from sqlglot import Dialect, exp

from gatekeeper.matchers.sql import functions, tables
from gatekeeper.matchers.sql.lexing import STATEMENT_KEYWORDS, SqlAnalysisError
from gatekeeper.matchers.sql.model import DialectParse, Statement

MAX_STATEMENTS = 256
MAX_TABLES = 100
MAX_INNER_WRITES = 16
# The parser backtracks, so it may build far more nodes than it keeps.
_SPARE_NODES = 32
_MAX_NODES = 6_000

_STATEMENT_KINDS: dict[type[exp.Expr], str] = {
    **dict.fromkeys((exp.Select, exp.Union, exp.Intersect, exp.Except, exp.Subquery, exp.Values), "select"),
    **{shape: shape.key for shape in (*tables.DML_WRITE_TYPES, exp.Create, exp.Drop, exp.Alter, exp.Grant, exp.Revoke)},
    **{shape: shape.key for shape in (exp.Copy, exp.Set, exp.Pragma, exp.Use, exp.Show, exp.Describe, exp.Comment)},
    exp.TruncateTable: "truncate",
    exp.Transaction: "begin",
    exp.Commit: "commit",
    exp.Rollback: "rollback",
}
_EXPLAIN = re.compile(
    r"explain\b(?: *(?:\((?! *(?:select|with)\b)[\w ,]*\)"
    r"|(?:analy[sz]e|verbose|extended|query +plan|format *= *\w+)\b))*",
    re.IGNORECASE,
).match
_has_analyze_option = re.compile("analy[sz]e", re.IGNORECASE).search
_is_read_only_pragma = re.compile(
    r"pragma +(?:\w+\.)?(?:table_x?info|table_list|index_list|index_x?info|foreign_key_list|database_list)"
    r""" *(?:\( *['"]?\w+['"]? *\))?""",
    re.IGNORECASE,
).fullmatch

_parsing = ContextVar("parsing", default=False)
# sqlglot's warnings quote the query. Only those that arise from the gate's own parsing are dropped.
logging.getLogger("sqlglot").addFilter(lambda record: not _parsing.get())


def analyze_statements(statement_texts: list[str], dialect: str) -> DialectParse | None:
    """Analyze each of `statement_texts`, returning None if `dialect` cannot parse one."""
    if len(statement_texts) > MAX_STATEMENTS:
        raise SqlAnalysisError(f"the SQL has more than the limit of {MAX_STATEMENTS} statements")
    results: list[Statement] = []
    for code in statement_texts:
        if (statements := _analyze_statement(code, dialect)) is None:
            return None
        results += statements
    return tuple(results)


def _analyze_statement(code: str, dialect: str) -> list[Statement] | None:
    """Return a Statement for each write nested in `code`, then for `code`; None if it cannot parse."""
    if _is_read_only_pragma(code):
        return [Statement("pragma", True, False, (), (), ())]
    explain = _EXPLAIN(code)
    tree = _parse_statement(code[explain.end() :] if explain else code, dialect)
    if tree is None:
        return None
    # The branches of a MERGE are not statements.
    nested_writes = [node for node in tree.find_all(*tables.DML_WRITE_TYPES) if not isinstance(node.parent, exp.When)]
    nested_writes = [node for node in nested_writes if node is not tree]
    if len(nested_writes) > MAX_INNER_WRITES or len(list(tree.find_all(exp.Table, exp.CTE))) > MAX_TABLES:
        raise SqlAnalysisError(
            f"a statement is past the limit of {MAX_TABLES} tables, or {MAX_INNER_WRITES} writes inside it"
        )
    if isinstance(tree, exp.Describe) and not isinstance(tree.this, exp.Table):
        return None
    outer_statement = _summarize_statement(tree, nested_writes)
    if explain and not _has_analyze_option(explain[0]) and isinstance(tree, (exp.Query, *tables.DML_WRITE_TYPES)):
        is_known = outer_statement.tables is not None or None
        return [
            Statement(
                "explain", is_known, False, outer_statement.tables, () if is_known else None, outer_statement.schemas
            )
        ]
    return [*(_summarize_statement(node, []) for node in nested_writes), outer_statement]


def _parse_statement(code: str, dialect: str) -> exp.Expr | None:
    """Return the sqlglot tree of `code`, or None if it is invalid or of an unsupported kind.

    Raise SqlAnalysisError if it exceeds a limit or may hide a second statement.
    """
    grammar, context_token = Dialect.get_or_raise(dialect), _parsing.set(True)
    try:
        (tree,) = grammar.parse(code, max_nodes=min(_SPARE_NODES + len(code), _MAX_NODES))
    except RecursionError:
        raise SqlAnalysisError("the SQL nests too deeply") from None
    except Exception as error:  # on odd input sqlglot also raises errors that are not its own
        if str(error).startswith(f"Maximum number of AST nodes ({_MAX_NODES})"):
            raise SqlAnalysisError(f"reading a statement takes more than the limit of {_MAX_NODES:,} nodes") from None
        return None
    finally:
        _parsing.reset(context_token)
    if tree is None or type(tree) not in _STATEMENT_KINDS or tree.find(exp.Command):
        return None
    if any(map(_is_statement_keyword_alias, tree.find_all(exp.Alias, exp.TableAlias))):
        raise SqlAnalysisError("the SQL may hold a second statement with no semicolon before it")
    return tree


def _is_statement_keyword_alias(alias: exp.Expr) -> bool:
    """Return whether `alias` may start a statement: sqlglot reads `SELECT 1 DELETE FROM t` as one."""
    name = alias.args.get("alias") or alias.this
    return isinstance(name, exp.Identifier) and not name.quoted and name.name.lower() in STATEMENT_KEYWORDS


def _summarize_statement(tree: exp.Expr, nested_writes: Sequence[exp.Expr]) -> Statement:
    """Return the kind, read-only status, missing WHERE and tables of `tree` with its `nested_writes`."""
    kind = _STATEMENT_KINDS[type(tree)]
    if kind == "select" and tree.find(exp.Into):
        kind = "select into"
    effects = set(map(functions.classify_side_effect, tree.walk()))
    has_side_effects = nested_writes or effects & {"sequence", "acts"} or any(map(_is_lock_or_assignment, tree.walk()))
    read_only = (
        False if has_side_effects or kind not in ("select", "show", "describe") else "unknown" not in effects or None
    )
    missing_where = any(map(_is_missing_where, (tree, *nested_writes)))
    if effects & {"acts", "unknown"} or _may_affect_unnamed_tables(tree):
        return Statement(kind, read_only, missing_where, None, None, None)
    written_tables = [table for statement in (tree, *nested_writes) for table in tables.find_written_tables(statement)]
    targets = {id(table) for table in tree.args.get("tables") or ()} if kind == "delete" else set()
    referenced_tables = [
        table for table in tables.find_referenced_tables(tree) if id(table) not in targets
    ] + written_tables
    schemas = (".".join(part.name for part in table.parts[:-1]) for table in referenced_tables if table.db)
    return Statement(
        kind,
        read_only,
        missing_where,
        _normalize_names(t.name for t in referenced_tables),
        _normalize_names(t.name for t in written_tables),
        _normalize_names(schemas),
    )


def _normalize_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return `names` in lowercase, sorted and without duplicates."""
    return tuple(sorted({name.lower() for name in names}))


def _is_lock_or_assignment(node: exp.Expr) -> bool:
    """Return whether `node` takes a lock or assigns a variable, which makes a SELECT not read-only."""
    if isinstance(node, exp.WithTableHint):
        return any(hint.name.lower() not in ("nolock", "readuncommitted") for hint in node.expressions)
    assigns = isinstance(node, exp.PropertyEQ) or (isinstance(node, exp.EQ) and isinstance(node.parent, exp.Select))
    return isinstance(node, exp.Lock) or (assigns and isinstance(node.this, exp.Parameter))


def _may_affect_unnamed_tables(tree: exp.Expr) -> bool:
    """Return whether `tree` can change tables that it does not name, as with CASCADE or DROP SCHEMA."""
    if any(node.args.get("cascade") for node in tree.find_all(exp.Drop, exp.Alter)):
        return True
    if isinstance(tree, exp.Create | exp.Drop | exp.Alter):
        return tree.kind not in (("TABLE", "VIEW", "INDEX") if isinstance(tree, exp.Create) else ("TABLE", "VIEW"))
    if isinstance(tree, exp.TruncateTable):
        return tree.text("option").upper() == "CASCADE" or bool(tree.args.get("is_database"))
    return isinstance(tree, exp.Pragma) or any(node.args.get("into") for node in tree.find_all(exp.Returning))


def _is_missing_where(statement: exp.Expr) -> bool:
    """Return whether `statement` is a TRUNCATE, or an UPDATE or DELETE with no effective WHERE."""
    if isinstance(statement, exp.Update | exp.Delete):
        where = statement.args.get("where")
        return where is None or _is_row_independent(where.this)
    return isinstance(statement, exp.TruncateTable)


def _is_row_independent(predicate: exp.Expr) -> bool:
    """Return whether `predicate` does not filter rows, like `1 = 1`, `id = id` or `id = 7 OR true`."""
    predicate = predicate.unnest()
    if isinstance(predicate, exp.And | exp.Or):
        return (all if isinstance(predicate, exp.And) else any)(map(_is_row_independent, predicate.flatten()))
    return predicate.find(exp.Column) is None or (
        isinstance(predicate, exp.EQ) and predicate.this == predicate.expression
    )
