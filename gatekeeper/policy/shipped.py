"""The policies that come with gatekeeper."""

from pathlib import Path

# A shipped policy goes by a name that is the same on every machine, so that its traces replay anywhere.
PREFIX = "gatekeeper:"

_PACKAGE = Path(__file__).parent.parent
# A wheel holds them inside the package, and a checkout beside it.
_DIRECTORY = _PACKAGE / "policies" if (_PACKAGE / "policies").is_dir() else _PACKAGE.parent / "policies"


def list_names() -> list[str]:
    """Return the sorted names of the shipped policies."""
    return sorted(file.stem for file in _DIRECTORY.glob("*.yaml"))


def resolve_name(reference: str) -> str | None:
    """Return the canonical name if `reference` names a shipped policy, as `coding` does; otherwise None."""
    name = reference.removeprefix(PREFIX)
    return PREFIX + name if name.isidentifier() and name in list_names() else None


def resolve_include(name: str, including_file: str) -> str:
    """Return the shipped policy or the path that `name` refers to, relative to `including_file`."""
    return resolve_name(name) or str(Path(including_file).parent / name)


def get_path(file: str) -> Path:
    """Return the path of `file`, which is a shipped policy's canonical name or already a path."""
    return _DIRECTORY / f"{file.removeprefix(PREFIX)}.yaml" if file.startswith(PREFIX) else Path(file)
