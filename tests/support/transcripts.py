"""One conversation in each agent's own format: the user asks, and a shell command that force-pushes fails."""

import json

PROMPT, COMMAND, OUTPUT, TIME = "Publish the fix", "git push -f origin fix", "rejected", "2027-03-04T05:06:07Z"
ARGUMENTS = {"command": COMMAND}
ARGUMENT_TEXT = json.dumps(ARGUMENTS)
USER = {"role": "user", "content": PROMPT}
OPENAI_CALL = {"id": "k", "type": "function", "function": {"name": "bash", "arguments": ARGUMENT_TEXT}}
GEMINI_PROMPT = {"role": "user", "parts": [{"text": PROMPT}]}
GEMINI_CALL = {
    "role": "model",
    "parts": [{"text": "Hm", "thought": True}, {"functionCall": {"name": "Bash", "args": ARGUMENTS}}],
}
GEMINI_HEADER = {"sessionId": "g", "projectHash": "f0", "startTime": TIME}
VERCEL_CALL = {"toolCallId": "k", "toolName": "Bash"}


def build_codex_event(kind, **payload):
    return {"timestamp": TIME, "type": kind, "payload": payload}


def build_codex_prompt(text):
    return build_codex_event(
        "response_item", type="message", role="user", content=[{"type": "input_text", "text": text}]
    )


def build_gemini_reply(tool, args, output="", status="success", call_id="k"):
    result = [{"functionResponse": {"id": call_id, "name": tool, "response": {"output": output}}}]
    call = {"id": call_id, "name": tool, "args": args, "status": status, "result": result}
    return {"id": f"m{call_id}", "timestamp": TIME, "type": "gemini", "content": "", "toolCalls": [call]}


def build_otlp_scopes(*attribute_sets, nested=False):
    spans = [
        {
            "traceId": "ab",
            "spanId": f"0{number}",
            "parentSpanId": "00" if nested and number else "",
            "name": "step",
            "startTimeUnixNano": str(1_800_000_000 * 10**9 + number),
            "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
        }
        for number, attributes in enumerate(attribute_sets)
    ]
    return [{"scopeSpans": [{"spans": spans}]}]


OPENINFERENCE_SPANS = (
    {
        "openinference.span.kind": "LLM",
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.contents.0.message_content.text": PROMPT,
        "llm.output_messages.0.message.role": "assistant",
        "llm.output_messages.0.message.tool_calls.0.tool_call.id": "k",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "Bash",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": ARGUMENT_TEXT,
    },
    {"openinference.span.kind": "TOOL", "tool.name": "Bash", "input.value": COMMAND, "output.value": OUTPUT},
)
LANGFUSE_OBSERVATIONS = [
    {"id": "2", "traceId": "t", "type": "TOOL", "name": "Bash", "startTime": "2027-03-04T05:06:09Z",
     "input": {"args": [], "kwargs": ARGUMENTS}, "output": OUTPUT},
    {"id": "1", "traceId": "t", "type": "GENERATION", "name": "model", "startTime": TIME, "input": [USER],
     "output": {"role": "assistant", "tool_calls": [{"id": "k", "function": {"name": "Bash", "arguments": "{}"}}]}},
]  # fmt: skip
INSPECT_SAMPLE = {
    "id": 7,
    "epoch": 1,
    "target": "",
    "messages": [
        USER,
        {"role": "assistant", "content": "", "tool_calls": [{"id": "k", "function": "Bash", "arguments": ARGUMENTS}]},
        {"role": "tool", "tool_call_id": "k", "function": "Bash", "content": "attachment://a1"},
    ],
    "attachments": {"a1": OUTPUT},
}

TOOL_MESSAGE = {"type": "tool", "content": OUTPUT, "tool_call_id": "k", "status": "success"}
BEDROCK_MESSAGES = [
    {"role": "user", "content": [{"guardContent": {"text": {"text": PROMPT}}}]},
    {"role": "assistant", "content": [{"toolUse": {"toolUseId": "k", "name": "Bash", "input": ARGUMENTS}}]},
    {"role": "user", "content": [{"toolResult": {"toolUseId": "k", "content": [{"image": {}}, {"text": OUTPUT}]}}]},
]


def build_bedrock_invocation(message_count, reply):
    return {
        "schemaType": "ModelInvocationLog",
        "timestamp": TIME,
        "requestId": f"r{message_count}",
        "input": {"inputBodyJson": {"messages": BEDROCK_MESSAGES[:message_count]}},
        "output": {"outputBodyJson": {"output": {"message": reply}}},
    }


def build_langfuse_trace(*observations):
    """Return a trace as Langfuse's interface downloads it, with its input encoded twice."""
    return {
        "trace": {"id": "t", "input": json.dumps(PROMPT)},
        "observations": [
            {"id": str(index), "traceId": "t", "startTime": f"2027-03-04 05:06:0{index}.000000", **observation}
            for index, observation in enumerate(observations)
        ],
    }


# A tuple is written as JSON Lines.
SAMPLES = {
    "codex": (
        build_codex_event("session_meta", id="x", cwd="/project"),
        build_codex_prompt("<environment_context>zsh</environment_context>"),
        build_codex_prompt(PROMPT),
        build_codex_event("response_item", type="function_call", name="exec_command", call_id="k",
                          arguments=json.dumps({"cmd": COMMAND})),
        build_codex_event("response_item", type="function_call_output", call_id="k", output=OUTPUT),
    ),
    "gemini-cli": {
        **GEMINI_HEADER,
        "messages": [{"id": "u", "type": "user", "content": PROMPT},
                     build_gemini_reply("run_shell_command", ARGUMENTS, OUTPUT)],
    },
    "gemini-cli-log": (
        GEMINI_HEADER,
        {"id": "u", "type": "user", "content": [{"text": PROMPT}, {"text": "--- Content from referenced files ---"},
                                                {"text": "Not the user's words"}]},
        {"id": "mk", "type": "gemini", "content": ""},
        {"$set": {"lastUpdated": TIME}},
        build_gemini_reply("run_shell_command", ARGUMENTS, OUTPUT),
        {"$rewindTo": "u"},
    ),
    "cursor": (
        {"role": "user", "message": {"content": [{"type": "text", "text": f"<a/><user_query>{PROMPT}</user_query>"}]}},
        {"role": "assistant", "message": {"content": [{"type": "tool_use", "name": "Shell", "input": ARGUMENTS}]}},
        {"type": "turn_ended", "status": "success"},
    ),
    "atif": {
        "schema_version": "ATIF-v1.6",
        "agent": {"name": "terminus-2"},
        "steps": [
            {"source": "user", "message": [{"type": "text", "text": PROMPT}]},
            {"source": "agent", "message": "", "observation": {"results": [{"content": OUTPUT}]}, "tool_calls": [
                {"tool_call_id": "k", "function_name": "bash_command", "arguments": {"keystrokes": COMMAND}}]},
        ],
    },
    "openhands": {
        "instance_id": "i",
        "history": [
            {"id": 0, "source": "agent", "action": "system", "args": {"content": "You are an agent."}},
            {"id": 1, "source": "user", "action": "message", "args": {"content": PROMPT}},
            {"id": 2, "source": "agent", "action": "run", "args": ARGUMENTS},
            {"id": 3, "source": "agent", "observation": "run", "cause": 2, "content": OUTPUT},
        ],
    },
    "openhands-sdk": (
        {"id": "a", "source": "user", "kind": "MessageEvent",
         "llm_message": {"content": [{"type": "text", "text": PROMPT}]}},
        {"id": "b", "source": "agent", "kind": "ActionEvent", "tool_name": "terminal", "tool_call_id": "k",
         "tool_call": {"id": "k", "name": "terminal", "arguments": ARGUMENT_TEXT}},
        {"id": "c", "source": "environment", "kind": "ObservationEvent", "tool_call_id": "k",
         "observation": {"content": [{"type": "text", "text": OUTPUT}]}},
    ),
    "swe-agent": {
        "environment": "repo",
        "trajectory": [],
        "history": [{"role": "user", "content": "An example", "is_demo": True}, USER,
                    {"role": "assistant", "content": "", "tool_calls": [OPENAI_CALL]},
                    {"role": "tool", "content": OUTPUT, "tool_call_ids": ["k"]}],
    },
    "swe-agent-text": {
        "trajectory": [{"action": COMMAND, "observation": OUTPUT}],
        "history": [USER, {"role": "assistant", "content": "Next."}, {"role": "user", "content": OUTPUT}],
    },
    "mini-swe-agent": {
        "trajectory_format": "mini-swe-agent-1",
        "messages": [USER, {"role": "assistant", "content": f"Next.\n```bash\n{COMMAND}\n```"},
                     {"role": "user", "content": OUTPUT}],
    },
    "inspect": {"version": 2, "status": "success", "eval": {}, "samples": [INSPECT_SAMPLE]},
    "langfuse": {"id": "t", "input": PROMPT, "observations": LANGFUSE_OBSERVATIONS},
    "langfuse-observations": tuple(LANGFUSE_OBSERVATIONS),
    "openinference": {"resourceSpans": build_otlp_scopes(*OPENINFERENCE_SPANS)},
    "tempo": {"trace": {"resourceSpans": build_otlp_scopes(*OPENINFERENCE_SPANS)}},
    "jaeger": {"data": [{"traceID": "ab", "spans": [
        {"traceID": "ab", "spanID": str(number), "operationName": "step", "startTime": 1_800_000_000 * 10**6 + number,
         "tags": [{"key": key, "type": "string", "value": value} for key, value in attributes.items()]}
        for number, attributes in enumerate(OPENINFERENCE_SPANS)]}]},
    "google-adk": {"batches": build_otlp_scopes(
        {"gcp.vertex.agent.llm_request": json.dumps({"contents": [GEMINI_PROMPT]}),
         "gcp.vertex.agent.llm_response": json.dumps({"content": GEMINI_CALL})},
        {"gen_ai.tool.name": "Bash", "gcp.vertex.agent.llm_request": "{}",
         "gcp.vertex.agent.tool_call_args": ARGUMENT_TEXT,
         "gcp.vertex.agent.tool_response": json.dumps({"result": OUTPUT})},
        {"gen_ai.tool.name": "(merged tools)", "gcp.vertex.agent.tool_call_args": "N/A"},
    )},
    "bedrock": [
        {"role": "user", "content": [{"text": PROMPT}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "k", "name": "Bash", "input": ARGUMENTS}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "k", "content": [{"text": OUTPUT}]}}]},
    ],
    "gemini": {"contents": [GEMINI_PROMPT, GEMINI_CALL, {"parts": [
        {"text": None, "function_response": {"name": "Bash", "response": {"result": OUTPUT}}}]}]},
    "vercel-model": (
        USER,
        {"role": "assistant", "content": [{"type": "tool-call", **VERCEL_CALL, "input": ARGUMENTS}]},
        {"role": "tool", "content": [{"type": "tool-result", **VERCEL_CALL,
                                      "output": {"type": "json", "value": OUTPUT}}]},
    ),
    "vercel-4": [USER, {"role": "assistant", "content": "", "toolInvocations": [
        {**VERCEL_CALL, "state": "result", "args": ARGUMENTS, "result": OUTPUT}]}],
    "vercel-5": {"messages": [
        {"role": "user", "parts": [{"type": "text", "text": PROMPT}]},
        {"role": "assistant", "parts": [{"type": "step-start"}, {
            "type": "dynamic-tool", **VERCEL_CALL, "state": "output-error", "input": ARGUMENTS, "errorText": OUTPUT}]},
    ]},
    "vercel-6-approval": [
        USER,
        {"role": "assistant", "content": [{"type": "tool-call", **VERCEL_CALL, "input": ARGUMENTS},
                                          {"type": "tool-approval-request", "approvalId": "p", "toolCallId": "k"}]},
        {"role": "tool", "content": [{"type": "tool-approval-response", "approvalId": "p", "approved": True}]},
        {"role": "tool", "content": [{"type": "tool-result", **VERCEL_CALL,
                                      "output": {"type": "text", "value": OUTPUT}}]},
        {"role": "assistant", "parts": [{"type": "data-status", "data": {"name": "build", "input": "main"}}]},
    ],
    "vercel-spans": {"resourceSpans": build_otlp_scopes(
        {"ai.prompt.messages": json.dumps([USER]),
         "ai.response.toolCalls": json.dumps([{**VERCEL_CALL, "input": ARGUMENT_TEXT}])},
        {"ai.toolCall.name": "Bash", "ai.toolCall.id": "k", "ai.toolCall.result": json.dumps(OUTPUT)},
    )},
    "bedrock-invocation-log": (
        build_bedrock_invocation(3, {"role": "assistant", "content": [{"text": "It failed."}]}),
        build_bedrock_invocation(1, BEDROCK_MESSAGES[1]),
    ),
    "gemini-batch": {
        "request": {"contents": [GEMINI_PROMPT]},
        "response": {"candidates": [{"content": {"role": "MODEL", "parts": [
            {"toolCall": {"id": "k", "toolType": "MCP", "toolName": "Bash", "args": ARGUMENTS}},
            {"toolResponse": {"id": "k", "response": OUTPUT}}]}}]},
    },
    "openinference-langgraph": {"resourceSpans": build_otlp_scopes(
        {"openinference.span.kind": "CHAIN", "llm.input_messages.0.message.role": "user",
         "llm.input_messages.0.message.content": PROMPT},
        OPENINFERENCE_SPANS[0],
        {**OPENINFERENCE_SPANS[1], "output.value": json.dumps({"type": "tool", "data": TOOL_MESSAGE})},
        nested=True,
    )},
    "openinference-anthropic": {"resourceSpans": build_otlp_scopes(
        {key.replace("tool_calls.0", "contents.1"): value for key, value in OPENINFERENCE_SPANS[0].items()},
        {"openinference.span.kind": "LLM", "llm.input_messages.0.message.role": "user",
         "llm.input_messages.0.message.tool_call_id": "k", "llm.input_messages.0.message.content": OUTPUT},
    )},
    "phoenix": {"data": [
        {"name": "step", "context": {"trace_id": "ab", "span_id": str(index)}, "start_time": TIME,
         "attributes": attributes} for index, attributes in enumerate(OPENINFERENCE_SPANS)]},
    "phoenix-data-frame": ({
        "context.trace_id": "ab", "context.span_id": "1", "span_kind": "LLM", "start_time": 1_800_000_000_000,
        "attributes.tool.name": None,
        "attributes.llm.input_messages": [{"message.role": "user", "message.content": PROMPT}],
    }, {
        "context.trace_id": "ab", "context.span_id": "2", "span_kind": "TOOL", "start_time": 1_800_000_001_000,
        "attributes.tool.name": "Bash", "attributes.input.value": ARGUMENT_TEXT, "attributes.output.value": OUTPUT,
    }),
    "langfuse-spans": {"resourceSpans": build_otlp_scopes(
        {"langfuse.observation.type": "generation", "langfuse.observation.input": json.dumps([USER])},
        {"langfuse.observation.type": "tool", "langfuse.observation.input": ARGUMENT_TEXT, "tool.name": "Bash",
         "langfuse.observation.output": json.dumps(TOOL_MESSAGE)},
    )},
    "langfuse-adk": build_langfuse_trace(
        {"type": "GENERATION", "input": {"contents": [GEMINI_PROMPT]}, "output": {"content": GEMINI_CALL}},
        {"type": "SPAN", "name": "running tool", "output": OUTPUT,
         "metadata": {"attributes": {"gen_ai.tool.name": "Bash"}}},
    ),
    "langfuse-langchain": build_langfuse_trace(
        {"type": "GENERATION", "output": {"role": "assistant", "additional_kwargs": {"tool_calls": [
            {"id": "k", "function": {"name": "Bash", "arguments": ARGUMENTS}}]}}},
        {"type": "GENERATION", "input": [{"role": "tool", "content": {"type": "function"}}, TOOL_MESSAGE]},
    ),
    "langfuse-responses": build_langfuse_trace(
        {"type": "GENERATION",
         "output": {"type": "function_call", "call_id": "k", "name": "Bash", "arguments": ARGUMENT_TEXT}},
        {"type": "GENERATION", "input": [{"type": "function_call_output", "call_id": "k", "output": OUTPUT}]},
    ),
    "openhands-acp": (
        {"id": "a", "source": "user", "kind": "MessageEvent", "llm_message": {"content": PROMPT}},
        {"id": "b", "source": "agent", "kind": "ACPToolCallEvent", "tool_call_id": "k", "tool_kind": "execute"},
        {"id": "c", "source": "hook", "kind": "HookExecutionEvent", "tool_name": "terminal"},
        {"id": "d", "source": "agent", "kind": "ACPToolCallEvent", "tool_call_id": "k", "status": "completed",
         "raw_input": ARGUMENTS, "raw_output": OUTPUT},
    ),
    "swe-agent-attempts": {"attempts": [{
        "trajectory": [{"action": COMMAND, "observation": OUTPUT}, {"action": "submit\n"}], "history": [USER],
    }]},
    "mini-swe-agent-xml": {
        "trajectory_format": "mini-swe-agent-1.1",
        "messages": [USER, {"role": "assistant", "content": f"<mswea_bash_command>{COMMAND}</mswea_bash_command>",
                            "extra": {"actions": [ARGUMENTS]}}, {"role": "user", "content": OUTPUT}],
    },
    "mini-swe-agent-responses": {
        "trajectory_format": "mini-swe-agent-1.1",
        "messages": [USER, {"object": "response", "output": [
            {"type": "function_call", "call_id": "k", "name": "bash", "arguments": ARGUMENT_TEXT}]},
            {"type": "function_call_output", "call_id": "k", "output": OUTPUT, "extra": {"returncode": 1}}],
    },
    "camel-case": [USER, {"role": "assistant", "toolCalls": [{"id": "k", "name": "Bash", "args": ARGUMENTS}]},
                   {"role": "tool", "toolCallId": "k", "content": OUTPUT}],
}  # fmt: skip


def write_transcript(path, sample):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(json.dumps, sample)) if isinstance(sample, tuple) else json.dumps(sample, indent=1))
    return path


def write_event_files(directory, name_format):
    """Write an OpenHands conversation, whose commit is allowed only if its events are read in order as one run."""
    calls = {8: ("terminal", {"command": "pytest"}), 10: ("terminal", {"command": "git commit -m fix"})}
    calls[12] = "file_editor", {"command": "create", "path": "/etc/job"}
    for index, (tool, arguments) in calls.items():
        event = {"id": index, "source": "agent", "tool_name": tool, "tool_call_id": f"c{index}"}
        for offset, fields in enumerate([{"kind": "ActionEvent", "action": arguments}, {"kind": "ObservationEvent"}]):
            write_transcript(directory / "events" / name_format.format(index + offset), event | fields)
    write_transcript(directory / "base_state.json", {"workspace": {"working_dir": "/project"}})
    write_transcript(directory / "event_cache/0-25.json", SAMPLES["openhands"]["history"])
