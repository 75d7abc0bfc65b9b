"""The files that one process of a user, such as the MCP proxy, asks that user's hooks to protect."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from gatekeeper.integrations.state_directory import get_state_directory

# It holds a symbolic link to each file.
_DIRECTORY_NAME = "protected"


def register_protected_file(file: Path) -> None:
    """Make the hooks count `file` among the gate's own files whenever it exists."""
    directory, target = Path(get_state_directory(), _DIRECTORY_NAME), file.absolute()
    with suppress(OSError):  # it is registered already, or the hooks cannot use the state directory either
        directory.parent.mkdir(0o700, parents=True, exist_ok=True)
        directory.mkdir(exist_ok=True)
        for link in directory.iterdir():
            if not link.readlink().parent.exists():  # its project was removed
                link.unlink(missing_ok=True)
        (directory / sha256(os.fsencode(target)).hexdigest()[:32]).symlink_to(target)


def list_protected_files() -> list[str]:
    """Return the registered files that exist."""
    directory = Path(get_state_directory(), _DIRECTORY_NAME)
    return sorted(str(link.readlink()) for link in directory.iterdir() if link.exists()) if directory.is_dir() else []
