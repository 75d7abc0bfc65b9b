"""Refuses a policy whose change to a limit's `shared` or `by` would reset usage that still counts."""

import math
from collections.abc import Iterator

from gatekeeper.errors import PolicyError
from gatekeeper.policy.model import Limit, Policy
from gatekeeper.state.usage import get_usage
from gatekeeper.state.view import StateView
from gatekeeper.stores.base import NO_SESSION, Store

# By limit name, the `shared` and `by` under which its usage is stored.
_TABLE = "limit partition"


def register_partitions(policy: Policy, store: Store, now: float) -> None:
    """Record the partition of each limit of `policy` in `store`, or raise PolicyError if that would reset usage."""
    if not policy.limits:
        return
    with store.transaction(NO_SESSION, None, writes=False) as (_, shared):
        recorded = shared.get_many(_TABLE, list(policy.limits))
    changed = []
    for limit, previous in zip(policy.limits.values(), recorded, strict=True):
        if previous == _describe_partition(limit):
            continue
        usage = _scan_usage(limit, policy, store, now)
        if _has_mismatched_usage(limit, usage) if previous is None else any(used for _, _, used in usage):
            message = f"the limit '{limit.name}' has usage under another `shared` or `by`, which this would reset"
            hint = f"restore {previous or 'the previous values'}, or rename the limit to start it from zero"
            raise PolicyError.from_line(next(iter(policy.sources)), 0, message, hint)
        changed.append(limit)
    if changed:
        with store.transaction(NO_SESSION, None) as (_, shared):
            for limit in changed:
                shared.put(_TABLE, limit.name, _describe_partition(limit))


def _describe_partition(limit: Limit) -> str:
    """Return the `shared` and `by` settings of `limit` as text, which is stored and compared."""
    by = "".join(limit.by.text.split()).replace('"', "'") if limit.by else None
    return f"`shared: {str(limit.shared).lower()}` and " + (f"`by: {by}`" if by else "no `by`")


def _scan_usage(limit: Limit, policy: Policy, store: Store, now: float) -> Iterator[tuple[bool, str, float]]:
    """Yield (is shared, key, usage within the window) for each total stored under the name of `limit`."""
    for session in (NO_SESSION, *store.list_idle_sessions(math.inf)):
        is_shared = session == NO_SESSION
        with store.transaction(session, None, writes=False) as scopes:
            rows = scopes[is_shared]
            keys = [key for key, _ in rows.scan(limit.table) if type(key) is str]
            totals = [get_usage(limit, key, StateView(policy, scopes, {}, now), rows) for key in keys]
        yield from ((is_shared, key, total) for key, total in zip(keys, totals, strict=True))


def _has_mismatched_usage(limit: Limit, usage: Iterator[tuple[bool, str, float]]) -> bool:
    """Infer a changed partition from the keys in `usage`, for a store of 0.1.0, which recorded no partitions."""
    has_usage = False
    for is_shared, key, used in usage:
        if (is_shared, bool(key)) == (limit.shared, limit.by is not None):
            return False
        has_usage = has_usage or used > 0
    return has_usage
