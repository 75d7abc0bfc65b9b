"""Run the command line in the test process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from gatekeeper.cli import main

ROOT = Path(__file__).parents[2]
SHOP = ROOT / "policies" / "shop.yaml"


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def run_cli(*arguments, stream=io.StringIO):
    with redirect_stdout(stream()) as out, redirect_stderr(stream()) as err:
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return CommandResult(status, out.getvalue(), err.getvalue())
