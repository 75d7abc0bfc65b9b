"""A session: the gate's interface for one conversation."""

from gatekeeper.session.base import Arguments
from gatekeeper.session.core import UNNAMED_SUBAGENT, DerivedSession, Outcome, Session, get_current_session

__all__ = ["UNNAMED_SUBAGENT", "Arguments", "DerivedSession", "Outcome", "Session", "get_current_session"]
