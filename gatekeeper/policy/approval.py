"""The compiled form of the `approval` setting of a rule or limit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gatekeeper.expr.nodes import Node


@dataclass(frozen=True, eq=False)
class ApprovalSettings:
    """Who must approve a call that a guard holds, and what they are shown."""

    count: int
    roles: list[str]
    exclude: Node | None
    show: Mapping[str, Node]

    def iterate_expressions(self) -> Iterator[Node]:
        return filter(None, (self.exclude, *self.show.values()))
