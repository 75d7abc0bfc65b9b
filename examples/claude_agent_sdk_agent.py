"""A coding agent under the coding policy. It needs ANTHROPIC_API_KEY and the claude-agent-sdk extra.

python examples/claude_agent_sdk_agent.py "Fix the failing test"
"""

import asyncio
import json
import sys

from claude_agent_sdk import (
    ClaudeAgentOptions,
    ClaudeSDKClient,
    PermissionResultAllow,
    PermissionResultDeny,
    ResultMessage,
)

from gatekeeper import Gate
from gatekeeper.integrations.claude_agent_sdk import guard


async def request_approval(tool, args, context):
    """Prompt the user to approve a call of `tool` for which the gate or Claude Code requires approval."""
    prompt = f"{json.dumps([tool, args, context.decision_reason])}\nRun it? [y/N] "
    is_approved = await asyncio.to_thread(input, prompt) == "y"
    return PermissionResultAllow() if is_approved else PermissionResultDeny(message="The user declined.")


async def main(task):
    options = guard(ClaudeAgentOptions(permission_mode="default", can_use_tool=request_approval), Gate("coding"))
    async with ClaudeSDKClient(options) as client:
        await client.query(task)
        async for message in client.receive_response():
            if isinstance(message, ResultMessage):
                print(message.result)


if __name__ == "__main__":
    asyncio.run(main(" ".join(sys.argv[1:]) or "Describe this directory."))
