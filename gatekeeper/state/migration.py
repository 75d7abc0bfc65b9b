"""Migrates state to a new policy. A fact becomes unknown if a tool gains an effect on it after the tool has run."""

from gatekeeper.policy.model import Effect, Tool
from gatekeeper.state import cells
from gatekeeper.state.retention import update_windows
from gatekeeper.state.view import StateView


def record_tracked_effects(view: StateView, tool: Tool) -> None:
    """Store which effects of `tool` were in the policy when it ran."""
    if record_session_effects(view, tool):
        if view.shared.get("tracked", tool.name) != tool.effect_signatures:
            view.shared.put("tracked", tool.name, tool.effect_signatures)
        # Workers on another policy may depend on shared effects that this one lacks.
        for signature, (table, keys, adds) in (view.shared.get("expected", tool.name) or {}).items():
            if signature not in tool.effect_signatures.split():
                cells.write_uncertain(view.shared, table, (None,) * keys, adds)


def record_session_effects(view: StateView, tool: Tool) -> bool:
    """Do the part of `record_tracked_effects` that is in the session's rows, and return whether they changed."""
    if view.rows.get("tracked", tool.name) == tool.effect_signatures:
        return False
    view.rows.put("tracked", tool.name, tool.effect_signatures)
    return True


def are_shared_effects_recorded(view: StateView, tool: Tool) -> bool:
    """Return True only if `record_tracked_effects` would write no shared row."""
    shared = view.shared
    return shared.get("tracked", tool.name) == tool.effect_signatures and not shared.get("expected", tool.name)


def migrate_session(view: StateView, token: str) -> None:
    """Migrate a session's rows to the current policy. A new session adopts `token` as its id prefix."""
    _invalidate_untracked_cells(view, shared=False)
    if view.policy.has_shared_state and view.shared.get("session", "policy") != view.policy.digest:
        _invalidate_untracked_cells(view, shared=True)
        _publish_shared_effects(view)
        view.shared.put("session", "policy", view.policy.digest)
    header = view.header
    if header.token:
        update_windows(view)
    view.save_header(
        header._replace(token=header.token or token, policy_digest=view.policy.digest, epoch=header.epoch + 1)
    )


def _get_trackable_effects(tool: Tool, shared: bool) -> list[Effect]:
    """Return the effects of `tool` whose cells become unknown if it ran before they were in the policy."""
    # A record that was never stored is already unknown.
    return [e for e in tool.effects if e.target.shared == shared and not (e.target.is_record and e.adds)]


def _invalidate_untracked_cells(view: StateView, shared: bool) -> None:
    """Make unknown the cells of effects that were added after their tool ran."""
    rows = view.get_scope(shared)
    for name, signatures in list(rows.scan("tracked")):
        tracked = set(signatures.split())
        if untracked := [
            e for e in _get_trackable_effects(view.policy.get_tool(name), shared) if e.signature not in tracked
        ]:
            for effect in untracked:
                cells.write_uncertain(rows, effect.target.table, (None,) * len(effect.target.keys), effect.adds)
            rows.put("tracked", name, " ".join(sorted(tracked | {effect.signature for effect in untracked})))


def _publish_shared_effects(view: StateView) -> None:
    """Store the policy's shared effects, so that a worker on another policy can invalidate those that it lacks."""
    for tool in view.policy.tools.values():
        if effects := {
            e.signature: (e.target.table, len(e.target.keys), e.adds) for e in _get_trackable_effects(tool, True)
        }:
            view.shared.put("expected", tool.name, {**(view.shared.get("expected", tool.name) or {}), **effects})
