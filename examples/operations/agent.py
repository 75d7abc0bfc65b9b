"""A scripted operations agent that deploys to production through `gatekeeper serve`: `python agent.py URL`.

It reads the agent's token from $GATEKEEPER_AGENT_TOKEN, and waits until people have answered.
"""

import json
import os
import sys
import time
from typing import Any
from urllib.error import URLError
from urllib.request import Request, urlopen

# An application takes these from its own login, never from the model.
CONVERSATION = {"session": "release-42", "context": {"user": "alice", "tenant": "acme", "agent": "lead"}}
TOOLS = {"get_plan": lambda env: f"3 services change in {env}", "deploy": lambda env: f"deployed to {env}"}


def post_request(operation: str, **fields: Any) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {os.environ['GATEKEEPER_AGENT_TOKEN']}", "Content-Type": "application/json"}
    request = Request(f"{sys.argv[1]}/v1/{operation}", json.dumps(CONVERSATION | fields).encode(), headers)
    with urlopen(request, timeout=30) as response:
        return json.load(response)


def wait_for_decision(tool: str, args: dict[str, Any]) -> dict[str, Any]:
    """Check the call until it is allowed or denied, also across a restart of the gate."""
    while True:
        try:
            if (decision := post_request("check", tool=tool, args=args))["verdict"] != "ask":
                return decision
        except (URLError, ConnectionError) as error:
            if hasattr(error, "status"):  # the gate has refused the request
                raise
        time.sleep(1)


def call_tool(tool: str, **args: Any) -> str:
    """Run `tool` if the gate allows it, and return the text for the model."""
    decision = wait_for_decision(tool, args)
    if not decision["allowed"]:
        return decision["message"]
    result = TOOLS[tool](**args)
    post_request("record", call=decision["call"], result=result)
    return result


if __name__ == "__main__":
    for name in ("get_plan", "deploy"):
        print(call_tool(name, env="prod"), flush=True)
