"""Read agent transcripts of any supported format into one representation.

`read_runs` detects the format (see `formats.FORMATS`) and yields each `Run`: a sequence of `UserMessage` and `Call`
steps.
"""

from gatekeeper.replay.transcripts.reader import parse_runs, read_runs
from gatekeeper.replay.transcripts.runs import Call, Run, Step, UserMessage

__all__ = ["Call", "Run", "Step", "UserMessage", "parse_runs", "read_runs"]
