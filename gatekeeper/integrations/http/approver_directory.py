"""Authenticates approvers by the named tokens and the OpenID Connect issuer of an approvers file."""

import hashlib
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, model_validator

from gatekeeper.errors import GatekeeperError
from gatekeeper.integrations import partial_writes
from gatekeeper.integrations.deployment import write_log
from gatekeeper.integrations.http.auth import get_bearer_token, require_role
from gatekeeper.integrations.http.oidc import OidcSpec, OidcVerifier
from gatekeeper.integrations.http.tokens import Tokens, read_token_file, validate_token
from gatekeeper.integrations.http.wire import HttpError
from gatekeeper.policy.document import Document, StrictModel, create_field, read_text
from gatekeeper.policy.schema import Names
from gatekeeper.state.approvals import Approval
from gatekeeper.state.quorum import Identity, create_identity

# Not an attribute of ApproverDirectory, which is pickled for each worker.
_RELOAD_LOCK = threading.Lock()


class PersonSpec(StrictModel):
    token_file: str | None = create_field("The file that holds the token, relative to this one.", None)
    token_sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = create_field("The token's digest.", None)
    roles: Names = create_field("The roles that a rule's `approval` can require.", [])
    # An empty `tenant:` must be an error, since None would mean every tenant.
    tenant: Annotated[str, Field(min_length=1)] = create_field("The only tenant that they can see.", None)

    @model_validator(mode="after")
    def _check_one_token(self) -> "PersonSpec":
        """Raise ValueError unless exactly one of `token_file` and `token_sha256` is given."""
        if (self.token_file is None) == (self.token_sha256 is None):
            raise ValueError("give either `token_file` or `token_sha256`")
        return self


class ApproversFile(StrictModel):
    people: dict[str, PersonSpec] = create_field("The approvers with a token of their own, by name.", {})
    oidc: OidcSpec | None = create_field("An issuer whose tokens identify approvers.", None)
    tenant_key: str = create_field("The context key that holds a session's tenant.", "tenant")


class HttpApprover(NamedTuple):
    """The approver behind a request. The holder of the shared token has no `identity`."""

    identity: Identity | None = None
    tenant: str | None = None
    tenant_key: str = ""

    def can_access(self, approval: Approval) -> bool:
        """Return whether `approval` belongs to this approver's tenant, or the approver has none."""
        tenant = approval.context.get(self.tenant_key)
        return self.tenant is None or (type(tenant) in (str, int) and str(tenant) == self.tenant)


class _DirectoryVersion(NamedTuple):
    """The approvers that one version of the file and of its token files defines."""

    text: str
    data: Any
    spec: ApproversFile
    approvers_by_digest: dict[bytes, HttpApprover]
    verifier: OidcVerifier | None

    def find_approver(self, token: bytes) -> HttpApprover | None:
        """Return the approver with the named `token`, or else the one that it proves as an OIDC token, or None."""
        approver = self.approvers_by_digest.get(hashlib.sha256(token).digest())
        if approver is None and self.verifier and token.count(b".") == 2:
            return HttpApprover(*self.verifier.verify_token(token), self.spec.tenant_key)
        return approver


class ApproverDirectory:
    """The approvers in the YAML `file`, whose tokens must differ from the server's `tokens`.

    The files are read for every request, so that a revocation applies at once in every worker.
    """

    def __init__(self, file: str, tokens: Tokens) -> None:
        self._file, self._tokens = file, tokens
        self._latest = self._settled = self._read_version(None)
        if not self._latest.spec.people and not self._latest.spec.oidc:
            raise GatekeeperError(f"{file}: expected `people` or `oidc`")
        self._last_error = ""

    def _read_version(self, previous: _DirectoryVersion | None) -> _DirectoryVersion:
        """Read the files, reusing what is unchanged since `previous`. After startup, a bad token file revokes."""
        text = read_text(self._file)
        if previous and previous.text == text:
            data, spec = previous.data, previous.spec
        else:
            document = Document(self._file, text)
            data, spec = document.data, document.validate_as(ApproversFile)
        approvers: dict[bytes, HttpApprover] = {}
        for name, person in spec.people.items():
            try:
                digest = _read_token_digest(name, person, Path(self._file).parent)
            except GatekeeperError:
                if previous:
                    continue
                raise
            if digest in approvers or self._tokens.has_digest(digest):
                raise GatekeeperError(f"{self._file}: the token of {name!r} must differ from every other token")
            approvers[digest] = HttpApprover(create_identity(name, person.roles), person.tenant, spec.tenant_key)
        if previous and previous.spec.oidc == spec.oidc:  # keeps the cached keys
            return _DirectoryVersion(text, data, spec, approvers, previous.verifier)
        return _DirectoryVersion(text, data, spec, approvers, OidcVerifier(spec.oidc) if spec.oidc else None)

    def _reload_versions(self) -> tuple[_DirectoryVersion, _DirectoryVersion]:
        """Return the latest version, and the last one that is known to be complete. Raise HttpError if invalid."""
        with _RELOAD_LOCK:
            try:
                self._latest = self._read_version(self._latest)
                age_seconds = abs(time.time() - Path(self._file).stat().st_ctime)
            except (GatekeeperError, OSError) as error:
                if str(error) != self._last_error:
                    write_log(f"approvers are refused until {self._file} is valid: {error}")
                self._last_error = str(error)
                # The previous version may hold a token that this one revokes.
                raise HttpError(503, "the approvers file is invalid; the server's log has the cause") from None
            self._last_error = ""
            is_truncated = partial_writes.may_be_truncated(self._settled.data, self._latest.data)
            delay_seconds = partial_writes.get_debounce_seconds([Path(self._file)], is_truncated)
            if age_seconds >= delay_seconds:
                self._settled = self._latest
            return self._latest, self._settled

    def find_approver(self, token: bytes) -> HttpApprover | None:
        """Return the approver whose named or OIDC token is `token`. Raise HttpError for an invalid OIDC token."""
        latest, settled = self._reload_versions()
        approver = latest.find_approver(token)
        # A file that is truncated before a `tenant` would give access to every tenant.
        if approver and latest is not settled and settled.find_approver(token) != approver:
            raise HttpError(503, "the approvers file may be partly written", {"retry-after": "3"})
        return approver


def _read_token_digest(name: str, person: PersonSpec, directory: Path) -> bytes:
    """Return the SHA-256 digest of the token of `person`, whose `token_file` is relative to `directory`."""
    if person.token_file is None:
        return bytes.fromhex(person.token_sha256 or "")
    token = read_token_file(name, directory / Path(person.token_file).expanduser())
    validate_token(name, token)
    return hashlib.sha256(token).digest()


def authenticate_approver(
    directory: ApproverDirectory | None, tokens: Tokens, headers: Mapping[bytes, bytes]
) -> HttpApprover:
    """Return the approver whose bearer token is in `headers`, or raise HttpError. This may block on the issuer."""
    token = get_bearer_token(headers)
    if directory and token and tokens.find_role(token) is None and (approver := directory.find_approver(token)):
        return approver
    require_role("approver", tokens, headers)
    return HttpApprover()
