"""The lock file that pins each server's tool definitions, and the names under which the proxy offers them."""

import fcntl
import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from gatekeeper.errors import Diagnostic, InputError
from gatekeeper.integrations.protected_files import register_protected_file
from gatekeeper.state.payloads import Json

FORMAT_VERSION = 1

# By server and by the server's own name for the tool, its definition.
Definitions = Mapping[str, Mapping[str, Json]]
# The same keys, with {"name": the offered name, "definition": the definition}.
Pins = dict[str, dict[str, Json]]


def get_default_lock_path(config_file: str) -> Path:
    """Return the lock file beside `config_file`: `.mcp.lock.json` for `.mcp.json`."""
    return Path(config_file).with_name(f"{Path(config_file).stem}.lock.json")


def qualify_name(server: str, name: str) -> str:
    """Return `name` with the prefix `server`, as in `github__search`."""
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', server)}__{name}"


def is_pinned(pins: Pins, server: str, tool: str, definition: Json) -> bool:
    """Return whether `pins` holds exactly `definition` for `tool` of `server`."""
    pin = pins.get(server, {}).get(tool)
    # As text, because Python has 1 == True.
    return pin is not None and format_definition(pin["definition"]) == format_definition(definition)


def format_definition(definition: Json | None) -> str:
    """Return the tool `definition` as indented JSON with sorted keys, or "" for None."""
    return "" if definition is None else json.dumps(definition, indent=2, sort_keys=True)


def add_pins(pins: Pins, definitions: Definitions) -> None:
    """Add `definitions` to `pins`. A pinned tool keeps its name, so that no rule moves to another server's tool."""
    used_names = {pin["name"] for tools in pins.values() for pin in tools.values()}
    counts = Counter(tool for tools in definitions.values() for tool in tools)
    counts.update(tool for server, tools in pins.items() if server not in definitions for tool in tools)
    for server, tools in definitions.items():
        server_pins = pins.setdefault(server, {})
        for tool, definition in tools.items():
            if tool in server_pins:
                name = server_pins[tool]["name"]
            else:
                name = qualify_name(server, tool) if counts[tool] > 1 else tool
                while name in used_names:
                    name = qualify_name(server, name)
                used_names.add(name)
            server_pins[tool] = {"name": name, "definition": definition}


class ToolLock:
    """The lock file at `path`, which several processes may share."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # The pins last seen. If the file is deleted, they are written again in place of the servers' current tools.
        self._known_pins: Pins = {}
        if path.name != ".mcp.lock.json":  # `coding` knows that one by name
            register_protected_file(path)

    def read_pins(self) -> Pins:
        """Return the pins in the file, which are empty if it does not exist. Raise InputError if it is invalid."""
        try:
            document = json.loads(self.path.read_bytes())
            pins: Pins = document["servers"]
            entries = [pin for tools in pins.values() for pin in tools.values()]
            is_valid = all(type(pin["name"]) is str and type(pin["definition"]) is dict for pin in entries)
            if is_valid and document["version"] == FORMAT_VERSION and len({p["name"] for p in entries}) == len(entries):
                return pins
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise self._create_error(f"cannot be read: {error.strerror}") from None
        except json.JSONDecodeError as error:
            raise InputError(
                [Diagnostic(str(self.path), error.lineno, error.colno, f"not valid JSON: {error.msg}")]
            ) from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            pass
        raise self._create_error(
            f'expected a lock file with "version": {FORMAT_VERSION}, "servers" and distinct tool names'
        )

    def pin_new_servers(self, definitions: Definitions) -> Pins:
        """Pin the tools of each server in `definitions` that the file does not list, and return all pins."""
        pins = self.read_pins()
        if definitions.keys() - pins.keys():
            with self.update_pins() as pins:
                pins.update(pins or self._known_pins)
                add_pins(pins, {server: tools for server, tools in definitions.items() if server not in pins})
        self._known_pins = pins
        return pins

    @contextmanager
    def update_pins(self) -> Iterator[Pins]:
        """Yield the pins under an exclusive lock, and replace the file with them afterwards."""
        path = self.path.resolve()
        try:
            directory = os.open(path.parent, os.O_RDONLY)
            try:
                fcntl.flock(directory, fcntl.LOCK_EX)
                yield (pins := self.read_pins())
                with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
                    print(json.dumps({"version": FORMAT_VERSION, "servers": pins}, indent=2), file=file)
                Path(file.name).chmod(path.stat().st_mode if path.exists() else 0o644)
                Path(file.name).replace(path)
            finally:
                os.close(directory)
        except OSError as error:
            raise self._create_error(f"cannot be written: {error.strerror}") from None

    def _create_error(self, message: str) -> InputError:
        return InputError([Diagnostic(str(self.path), 0, 0, message)])
