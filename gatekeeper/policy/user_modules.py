"""Imports the application's Python code that a command names."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType

from gatekeeper.errors import GatekeeperError
from gatekeeper.expr.scope import RESERVED_NAMES
from gatekeeper.policy.loader import Functions


def load_functions(source: str, *, search_cwd: bool) -> tuple[Functions, list[str]]:
    """Import `source`, a module name or a .py file, and return its functions and the path of its file.

    The functions are those in `__all__`, or else the public ones that the module defines.
    """
    try:
        with isolate_user_code(source, search_cwd=search_cwd):
            module = import_user_module(source)
            defined = [
                name
                for name, value in vars(module).items()
                if inspect.isroutine(value) and value.__module__ == module.__name__ and not name.startswith("_")
            ]
            functions = {name: getattr(module, name) for name in getattr(module, "__all__", defined)}
    except (Exception, SystemExit) as error:
        raise GatekeeperError(f"cannot import the functions in {source}: {type(error).__name__}: {error}") from None
    for name, function in functions.items():
        if name in RESERVED_NAMES:
            raise GatekeeperError(f"{source}: '{name}' is a built-in name; rename it or leave it out of __all__")
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise GatekeeperError(f"{source}: '{name}' is not a synchronous function; leave it out of __all__")
    return functions, [module.__file__] if module.__file__ else []


@contextmanager
def isolate_user_code(location: str, *, search_cwd: bool = True) -> Iterator[None]:
    """Run the block with the directory of `location` on `sys.path`, a clean `sys.argv` and stdout sent to stderr."""
    path, argv = sys.path[:], sys.argv
    directories = [Path(location).parent] * location.endswith(".py") + [Path()] * search_cwd
    sys.path[:0], sys.argv = [str(directory.absolute()) for directory in directories], [location]
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.path[:], sys.argv = path, argv


def import_user_module(location: str) -> ModuleType:
    """Import `location`, a module name or a .py file. Call it inside `isolate_user_code`."""
    return _import_file(Path(location)) if location.endswith(".py") else importlib.import_module(location)


def _import_file(file: Path) -> ModuleType:
    """Import the Python `file`, as part of its package if it is in one."""
    file = file.absolute()
    package_depth = 0
    while (file.parents[package_depth] / "__init__.py").is_file() and package_depth < len(file.parents) - 1:
        package_depth += 1
    if package_depth:  # so that its relative imports work
        sys.path[0] = str(file.parents[package_depth])
        parts = file.with_suffix("").parts[-package_depth - 1 :]
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    # Do not replace an imported module of the same name.
    name = f"_{file.stem}_" if file.stem in sys.modules else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
