"""The names that others define: OpenTelemetry's GenAI conventions, which still change, and OpenInference's."""

SCOPE = "gatekeeper"

OPERATION = "gen_ai.operation.name"
CONVERSATION = "gen_ai.conversation.id"
EXECUTE_TOOL = "execute_tool"
ERROR_TYPE = "error.type"
TOOL_ERROR = "tool_error"
# By an event's field. Every other field is `gatekeeper.<field>`.
ATTRIBUTES = {
    "tool": "gen_ai.tool.name",
    "call_id": "gen_ai.tool.call.id",
    "args": "gen_ai.tool.call.arguments",
    "result": "gen_ai.tool.call.result",
}

SPAN_KIND = "openinference.span.kind"
GUARDRAIL, TOOL, CHAIN = "GUARDRAIL", "TOOL", "CHAIN"
SESSION = "session.id"
OUTPUT = "output.value"
