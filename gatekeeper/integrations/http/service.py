"""The state that endpoint handlers share, and the declaration of an endpoint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import BaseModel

from gatekeeper.gate import Gate
from gatekeeper.integrations.http.approver_directory import ApproverDirectory
from gatekeeper.integrations.http.commit_queue import CommitQueue
from gatekeeper.integrations.http.tokens import Role, Tokens
from gatekeeper.integrations.http.wire import HttpError
from gatekeeper.session import Session
from gatekeeper.state.payloads import Json


@dataclass(frozen=True, slots=True)
class HttpService:
    """The gate and the server configuration that every handler receives."""

    gate: Gate
    tokens: Tokens
    # Context values that a request cannot override.
    context: Mapping[str, Any]
    approvers: ApproverDirectory | None = None
    # None unless the store can commit several transactions together.
    commit_queue: CommitQueue | None = field(init=False)

    def __post_init__(self) -> None:
        queue = CommitQueue(self.gate.runtime) if self.gate.store.can_group_commits else None
        object.__setattr__(self, "commit_queue", queue)

    def open_session(self, session_id: str, context: Json | None = None, goal: str | None = None) -> Session:
        """Return the session `session_id`. Raise HttpError if `context` conflicts with the server's context."""
        context = context or {}
        for key, value in self.context.items():
            if context.get(key, value) != value:
                raise HttpError(400, f"context.{key} is fixed by the server")
        try:
            return self.gate.session(session_id, context={**context, **self.context}, goal=goal)
        except ValueError as error:
            raise HttpError(400, str(error)) from None


class Endpoint(NamedTuple):
    """The declaration from which both a route and its OpenAPI operation are generated."""

    method: str
    path: str
    # The role whose token is required, or None for a public endpoint.
    role: Role | None
    # A POST's body or a GET's query. The path's parameters are no part of it.
    request_model: type[BaseModel]
    response_model: Any
    # Receives the service, the validated request model, and the path's parameters by name. The approver role
    # adds `approver`. Its docstring is the summary.
    # A plain function runs off the event loop if the store blocks. An async one is also given the request.
    handler: Callable[..., Any]
    # The OpenAPI operationId, which generated clients use as a method name. By default, the name of the handler.
    operation_id: str = ""
    # Whether the handler searches for a plan, and so runs off the event loop with any store.
    is_slow: bool = False
    # Whether the handler may share a commit with other requests. If that commit fails, the response is a 503.
    shares_commit: bool = False
    # Whether the handler may be aborted and repeated in a thread, if it takes too long for the event loop.
    is_repeatable: bool = False
