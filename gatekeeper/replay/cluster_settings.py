"""Settings for a replay on a Dask cluster, whose workers do not have the policy's files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gatekeeper.policy import shipped
from gatekeeper.policy.loader import load_policy, read_policy_sources
from gatekeeper.policy.model import Policy
from gatekeeper.replay.settings import Settings


@dataclass
class ClusterSettings(Settings):
    """Settings under which the workers of the Dask `scheduler` replace the local processes."""

    scheduler: str = field(kw_only=True)
    # Set by `detach_from_disk`: the text of each file of `policy`, and their absolute paths on the client.
    _sources: dict[str, str] = field(default_factory=dict, init=False)
    _paths: list[str] = field(default_factory=list, init=False)

    def detach_from_disk(self) -> "ClusterSettings":
        """Return a copy that holds the text of `policy`. Raise PolicyError if that cannot be read."""
        settings = replace(self)
        settings._sources = read_policy_sources(self.policy) if self.policy else {}
        settings._paths = [str(shipped.get_path(name).absolute()) for name in settings._sources]
        return settings

    def load_policy(self, file: str, functions: Sequence[str] = ()) -> Policy:
        """Load and cache the policy `file`, from the text that this object holds if it is the main policy."""
        key = (file, *functions)
        if self._sources and file == self.policy and key not in self._policy_cache:
            policy = load_policy(next(iter(self._sources)), self.resolve_functions(functions), self._sources)
            policy.gate_files += self._paths
            self._policy_cache[key] = policy
        return super().load_policy(file, functions)
