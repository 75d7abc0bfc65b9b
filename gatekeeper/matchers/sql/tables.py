"""Find the tables that a statement references and those that it writes."""

from sqlglot import exp

DML_WRITE_TYPES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)


def find_referenced_tables(tree: exp.Expr) -> list[exp.Table]:
    """Return the tables in `tree`, excluding table functions and common table expressions."""
    return [table for table in tree.find_all(exp.Table) if table.name and not _is_cte_reference(table)]


def _is_cte_reference(table: exp.Table) -> bool:
    """Return whether `table` names a common table expression that is in scope."""
    if table.db or not isinstance(table.this, exp.Identifier):
        return False
    child: exp.Expr = table
    while (parent := child.parent) is not None:
        if isinstance(parent, exp.With):
            visible = parent.expressions if parent.recursive else parent.expressions[: child.index or 0]
        else:
            clause = parent.args.get("with_")
            visible = clause.expressions if clause and clause is not child else []
        if any(_is_same_identifier(definition.args["alias"].this, table.this) for definition in visible):
            return True
        child = parent
    return False


def _is_same_identifier(left: exp.Identifier, right: exp.Identifier) -> bool:
    """Return whether `left` and `right` are equal under every dialect's case rules."""
    return left.name == right.name and (left.quoted == right.quoted or left.name.islower())


def find_written_tables(statement: exp.Expr) -> list[exp.Table]:
    """Return the tables that `statement` itself writes, excluding writes by nested statements."""
    sources, written_tables = find_referenced_tables(statement), []
    by_alias: dict[str, list[exp.Table]] = {}
    for table in sources:
        by_alias.setdefault(table.alias.lower(), []).append(table)
    targets = _find_write_targets(statement)
    if any(map(_is_cte_reference, targets)):
        # SQL Server writes through such a name, and other dialects write the table that it hides.
        return targets + sources
    for target in targets:
        aliased = [] if target.alias or target.db else by_alias.get(target.name.lower(), [])
        # An alias inside a subquery cannot be the target.
        is_alias = any(table.parent_select is statement.parent_select for table in aliased)
        written_tables += aliased if is_alias and isinstance(statement, exp.Update | exp.Delete) else [target, *aliased]
    return written_tables


def _find_write_targets(statement: exp.Expr) -> list[exp.Table]:
    """Return the table references that `statement` names as its targets, with aliases unresolved."""
    if isinstance(statement, exp.Delete) and statement.args.get("tables"):
        roots = statement.args["tables"]
    elif isinstance(statement, (*DML_WRITE_TYPES, exp.Create)) or (
        isinstance(statement, exp.Copy) and statement.args.get("kind")
    ):
        roots = [statement.this]
    elif isinstance(statement, exp.Drop | exp.Alter | exp.TruncateTable | exp.Grant | exp.Revoke | exp.Comment):
        roots = [statement]
    else:
        roots = list(statement.find_all(exp.Into))
    return [table for root in roots if root for table in root.find_all(exp.Table) if table.name]
