from concurrent.futures import ThreadPoolExecutor

from gatekeeper import Blocked, ToolFailed
from tests.integrations.contract import IntegrationContract


class TestDecorator(IntegrationContract):
    supports_guidance = supports_completion = False

    def run_conversation(self, shop, message, turns, approve):
        def execute_call(call):
            with session:
                try:
                    return tools[call[0]](**call[1])
                except (Blocked, ToolFailed) as error:
                    return str(error)

        with shop.gate(approver=lambda approval: approve) as gate, ThreadPoolExecutor() as pool:
            tools = {tool.__name__: gate.tool(tool) for tool in shop.tools()}
            session = gate.session(goal=shop.goal)
            session.user_said(message)
            return [list(pool.map(execute_call, turn)) for turn in turns]
