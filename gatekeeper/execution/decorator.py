"""Wraps a Python function as a gated tool."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import CoroutineType
from typing import Any

from gatekeeper.errors import GatekeeperError
from gatekeeper.execution.drivers import IoGenerator, run_async, run_sync
from gatekeeper.execution.invoke import Approver, ToolCall, invoke_call, reuse_adapter_decision
from gatekeeper.runtime import Runtime
from gatekeeper.session import get_current_session
from gatekeeper.state.payloads import read_arguments
from gatekeeper.state.rows import create_row

_IMMUTABLE = frozenset({str, int, float, bool, type(None)})
_GATED = "_gatekeeper_tool"


class NoSession(GatekeeperError):
    """A gated tool was called outside `with session:`."""


class GatedFunction:
    """A function and its signature. `ignore` names parameters that the model does not supply, such as a connection."""

    def __init__(self, function: Callable[..., Any], name: str, ignore: Iterable[str]) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{name} is a generator, so the gate could not tell when it has run")
        self.function, self.name, self.is_decorated = function, name, False
        self.signature = inspect.signature(function)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        parameters = self.signature.parameters
        self.ignored = {*ignore, *({"self", "cls"} & set(list(parameters)[:1]))}
        if unknown := self.ignored - parameters.keys():
            raise TypeError(f"{name} has no parameter {', '.join(sorted(unknown))}")
        self.var_keyword_name = next((p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)
        self._defaults = {p.name: p.default for p in parameters.values()}
        self._parameter_count = len(parameters)
        self._required_names = {p.name for p in parameters.values() if p.default is p.empty}
        self._positional_names = [p.name for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
        self._is_all_positional = len(self._positional_names) == len(parameters)
        self._has_only_named_parameters = all(
            p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters.values()
        )
        self._keyword_names = tuple(parameters) if self._has_only_named_parameters else None

    def bind_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the value of each parameter in order, with defaults applied, or raise TypeError."""
        # `Signature.bind` takes longer than a decision, so it gets only variadic signatures and invalid calls.
        if not args and tuple(kwargs) == self._keyword_names:
            return kwargs
        if len(args) == self._parameter_count and not kwargs and self._is_all_positional:
            return dict(zip(self._positional_names, args))  # noqa: B905 (a keyword makes `zip` twice as slow)
        passed = dict(zip(self._positional_names, args), **kwargs) if args else kwargs  # noqa: B905
        if self._has_only_named_parameters and (not args or len(passed) == len(args) + len(kwargs)):
            values = {**self._defaults, **passed}
            if len(values) == self._parameter_count and (
                len(passed) == self._parameter_count or passed.keys() >= self._required_names
            ):
                return values
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    def build_call(self, values: dict[str, Any]) -> ToolCall:
        """Build the call for `values` from `bind_arguments`, replacing the mutable ones with copies."""
        if not _IMMUTABLE.issuperset(map(type, values.values())):
            self._copy_mutable_values(values)
        args = self._select_arguments(values) if self.ignored or self.var_keyword_name else values
        run, is_async = lambda _: self._call_function(values), self.is_async
        return create_row(ToolCall, (self.name, args, run, is_async, None, (), False, self.is_decorated))

    def _copy_mutable_values(self, values: dict[str, Any]) -> None:
        """Replace the mutable arguments in `values` with copies."""
        for name, value in values.items():
            if type(value) not in _IMMUTABLE and name not in self.ignored:
                values[name] = _copy_argument(value)

    def _select_arguments(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return the entries of `values` that the model supplies, with those of `**kwargs` at the top level."""
        args = {n: value for n, value in values.items() if n not in self.ignored and n != self.var_keyword_name}
        if self.var_keyword_name and self.var_keyword_name not in self.ignored:
            if duplicates := args.keys() & values[self.var_keyword_name].keys():
                raise TypeError(f"{self.name} got more than one value for {', '.join(sorted(duplicates))}")
            args.update(values[self.var_keyword_name])
        return args

    def _call_function(self, values: dict[str, Any]) -> Any:
        """Call the function with `values` from `bind_arguments`.

        Raise TypeError if a sync function returns a coroutine.
        """
        if self._is_all_positional:
            result = self.function(*values.values())
        else:
            bound = inspect.BoundArguments(self.signature, values)
            result = self.function(*bound.args, **bound.kwargs)
        if not self.is_async and type(result) is CoroutineType:
            result.close()
            raise TypeError(f"{self.name} returned a coroutine; gate the `async def` itself")
        return result

    def build_lookup(self, args: dict[str, Any], outer_arguments: Mapping[str, Any]) -> ToolCall | None:
        """Build a look-up call with `args`, taking ignored parameters such as `self` from `outer_arguments`."""
        inherited = {name: outer_arguments[name] for name in self.ignored if name in outer_arguments}
        try:
            return self.build_call(self.bind_arguments((), dict(**args, **inherited)))
        except TypeError:
            return None


def _copy_argument(value: Any) -> Any:
    """Return a copy of `value` that the caller cannot mutate, or `value` itself if it cannot be copied."""
    with suppress(Exception):
        return _deep_copy(value)
    with suppress(Exception):  # a read-only view of a mapping cannot be copied, but what it shows can
        return read_arguments({"value": value})[0]["value"]
    return value  # it is not JSON, so the call is denied


def _deep_copy(value: Any) -> Any:
    """Deep-copy `value`. `copy.deepcopy` takes four times as long on plain dicts and lists."""
    if type(value) is dict:
        return {key: item if type(item) in _IMMUTABLE else _deep_copy(item) for key, item in value.items()}
    if type(value) is list:
        return [item if type(item) in _IMMUTABLE else _deep_copy(item) for item in value]
    return copy.deepcopy(value)


def wrap_function(
    gated: GatedFunction,
    runtime: Runtime,
    registry: Mapping[str, GatedFunction],
    get_approver: Callable[[], Approver | None],
) -> Callable[..., Any]:
    """Return a wrapper that runs `gated` through the gate in the current session."""
    gated.is_decorated = True

    def build_lookup_call(values: dict[str, Any], tool: str, step_args: dict[str, Any]) -> ToolCall | None:
        """Return a call of the gated `tool` with the arguments `step_args`, or None if it cannot be built."""
        passed = {name: value for name, value in values.items() if name in gated.ignored}
        return registry[tool].build_lookup(step_args, passed) if tool in registry else None

    build_plain_lookup_call = functools.partial(build_lookup_call, {})

    def start_invocation(args: tuple[Any, ...], kwargs: dict[str, Any]) -> IoGenerator[Any]:
        """Bind `args` and `kwargs`, and return the generator that checks, runs and records the call."""
        values = gated.bind_arguments(args, kwargs)
        prepared = gated.build_call(values)
        if preadmitted := reuse_adapter_decision(runtime, prepared):
            return preadmitted
        session = get_current_session(runtime)
        if session is None:
            raise NoSession(f"{gated.name} is gated: call it inside `with gate.session(...):`")
        lookups = functools.partial(build_lookup_call, values) if gated.ignored else build_plain_lookup_call
        return invoke_call(session, prepared, lookups, get_approver())

    def call_sync(*args: Any, **kwargs: Any) -> Any:
        return run_sync(start_invocation(args, kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await run_async(start_invocation(args, kwargs))

    wrapper = functools.wraps(gated.function)(call_async if gated.is_async else call_sync)
    vars(wrapper)[_GATED] = gated
    return wrapper


def get_gated_function(value: object) -> GatedFunction | None:
    """Return the GatedFunction behind `value`, if `gate.tool` returned it; otherwise None."""
    return vars(value).get(_GATED) if inspect.isfunction(value) or inspect.ismethod(value) else None
