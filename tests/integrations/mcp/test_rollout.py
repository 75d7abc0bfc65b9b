"""The proxy reloads its policy without dropping its client, and takes the rollout options."""

import json
import signal
import subprocess
from contextlib import contextmanager

from tests.support.mcp_peers import build_call_request, build_proxy_command, prepare_scripted_server


@contextmanager
def start_proxy(shop, *options):
    command = build_proxy_command(shop, *options, "--", *prepare_scripted_server(shop, "stateless"))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def is_denied(process):
    print(json.dumps(build_call_request("take_slot", {"number": 1})), file=process.stdin, flush=True)
    response = process.stdout.readline()
    assert response, process.stderr.read()
    return "was not run" in response


def test_change_and_sighup_reload_policy_and_invalid_file_keeps_it(shop):
    with start_proxy(shop) as process:
        assert not is_denied(process)
        for text, log in [("tools: {wire: }", "reloaded the policy"), ("rulez: {}", "was not reloaded")]:
            (new_file := shop.directory / "new.yaml").write_text(text)
            new_file.replace(shop.policy)
            assert any(log in line for line in process.stderr)
            assert is_denied(process)
        process.send_signal(signal.SIGHUP)
        assert next(line for line in process.stderr if line.startswith("gatekeeper: the policy was not reloaded"))
        assert is_denied(process)


def test_shadow_mode_allows_and_traces_verdict_of_application_function(shop):
    (functions := shop.directory / "slots.py").write_text("print('importing')\ndef is_free(number): return False")
    command_options = ("--mode=shadow", "--functions", functions)
    shop.policy.write_text("tools:\n  take_slot:\nrules: {free: {tools: take_slot, require: is_free(args.number)}}\n")
    with start_proxy(shop, *command_options) as process:
        assert not is_denied(process)
    assert '"shadow":{"verdict":"deny","rules":["free"]' in shop.trace.read_text()
