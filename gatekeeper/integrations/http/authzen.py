"""The OpenID AuthZEN Authorization API 1.0. It ignores unknown fields, except where arguments could be missed."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import Request

from gatekeeper.integrations.http import request_models, response_models
from gatekeeper.integrations.http.calls import serialize_decision
from gatekeeper.integrations.http.service import Endpoint, HttpService
from gatekeeper.integrations.http.wire import HttpError, validate_fields
from gatekeeper.state.payloads import Json

_EVALUATION_PATH, _EVALUATIONS_PATH = "/access/v1/evaluation", "/access/v1/evaluations"
_SHORT_CIRCUIT_DECISIONS = {"execute_all": None, "deny_on_first_deny": False, "permit_on_first_permit": True}


class StrictModel(BaseModel):
    model_config = ConfigDict(strict=True)


class Subject(StrictModel):
    type: str
    id: request_models.Name
    properties: dict[str, Any] = {}


class Action(StrictModel):
    name: str = Field(description="`call` checks and reserves; `preview` only asks. Others are denied.")
    properties: dict[str, Any] = Field({}, max_length=0)


class ToolProperties(request_models.Body):
    args: request_models.Args = None
    call_id: request_models.Name | None = None


class Resource(StrictModel):
    type: str = Field(description="`tool`. Others are denied.")
    id: str = Field(max_length=1024, description="The tool's name.")
    properties: ToolProperties = ToolProperties()


class Evaluation(StrictModel):
    subject: Subject
    action: Action
    resource: Resource
    context: dict[str, Any] = Field({}, description="Its `session` names the session; by default the subject's id.")


class PartialEvaluation(StrictModel):
    """Checked once the defaults are filled in, so that one bad entry does not fail the others."""

    subject: dict[str, Any] | None = None
    action: dict[str, Any] | None = None
    resource: dict[str, Any] | None = None
    context: dict[str, Any] | None = None

    def get_present_fields(self) -> Json:
        """Return the subject, action, resource and context that are not None, by name."""
        return {name: part for name in Evaluation.model_fields if (part := getattr(self, name)) is not None}


class Options(StrictModel):
    evaluations_semantic: Literal["execute_all", "deny_on_first_deny", "permit_on_first_permit"] = "execute_all"


class Evaluations(PartialEvaluation):
    evaluations: list[PartialEvaluation] = Field([], max_length=request_models.MAX_BATCH_SIZE)
    options: Options = Options()


class Evaluated(response_models.Reply):
    decision: bool
    context: response_models.Decision | response_models.Error


class AllEvaluated(response_models.Reply):
    evaluations: list[Evaluated]


class Configuration(response_models.Reply):
    policy_decision_point: str
    access_evaluation_endpoint: str
    access_evaluations_endpoint: str


def evaluate_call(service: HttpService, body: Evaluation) -> Json:
    """AuthZEN: decide one call."""
    if body.resource.type != "tool" or body.action.name not in ("call", "preview"):
        return _build_error_decision(
            HttpError(400, "the gate decides only the actions `call` and `preview` on a `tool`")
        )
    context = {**body.context, "subject": dict(body.subject)}
    session_id = context.pop("session", body.subject.id)
    if not isinstance(session_id, str):
        raise HttpError(400, "context.session must be text")
    session, tool, call = service.open_session(session_id, context), body.resource.id, body.resource.properties
    if body.action.name == "call":
        decision = session.check(tool, call.args, call_id=call.call_id)
    else:
        decision = session.preview(tool, call.args)
    return {"decision": decision.allowed, "context": serialize_decision(decision)}


def evaluate_calls(service: HttpService, body: Evaluations) -> Json:
    """AuthZEN: decide several calls in order. With no `evaluations` it decides one."""
    defaults, results = body.get_present_fields(), []
    if not body.evaluations:
        return evaluate_call(service, validate_fields(Evaluation, defaults))
    for entry in body.evaluations:
        try:
            results.append(evaluate_call(service, validate_fields(Evaluation, defaults | entry.get_present_fields())))
        except HttpError as error:
            results.append(_build_error_decision(error))
        if results[-1]["decision"] is _SHORT_CIRCUIT_DECISIONS[body.options.evaluations_semantic]:
            break
    return {"evaluations": results}


def _build_error_decision(error: HttpError) -> Json:
    """Return an AuthZEN denial with `error` as its context."""
    return {"decision": False, "context": error.to_json()}


async def get_configuration(service: HttpService, query: request_models.Query, request: Request) -> Json:
    """AuthZEN: return the URLs of the endpoints."""
    base_url = str(request.base_url).rstrip("/")
    return {
        "policy_decision_point": base_url,
        "access_evaluation_endpoint": base_url + _EVALUATION_PATH,
        "access_evaluations_endpoint": base_url + _EVALUATIONS_PATH,
    }


ENDPOINTS = [
    Endpoint("POST", _EVALUATION_PATH, "agent", Evaluation, Evaluated, evaluate_call, "evaluation"),
    Endpoint("POST", _EVALUATIONS_PATH, "agent", Evaluations, AllEvaluated | Evaluated, evaluate_calls, "evaluations"),
    Endpoint(
        "GET",
        "/.well-known/authzen-configuration",
        None,
        request_models.Query,
        Configuration,
        get_configuration,
        "configuration",
    ),
]
