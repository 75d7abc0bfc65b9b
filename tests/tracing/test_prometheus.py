"""`/metrics`, and a real Prometheus that scrapes it and runs every query that is shipped."""

import json
import math
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from urllib.parse import urlencode

import yaml

from gatekeeper import Gate
from tests.support.cli import ROOT
from tests.support.http_server import AGENT, APPROVER, serve_gate, start_server_process
from tests.support.requirements import require_module, require_program
from tests.support.shop import Shop

require_module("starlette")
require_module("uvicorn")

MONITOR = "monitor-token-for-tests"
TOKENS = {"GATEKEEPER_AGENT_TOKEN": AGENT, "GATEKEEPER_APPROVER_TOKEN": APPROVER, "GATEKEEPER_MONITOR_TOKEN": MONITOR}
ALERTS = ROOT / "dashboards" / "alerts.yaml"


def wait_until(predicate):
    for _ in range(600):
        with suppress(ConnectionError):
            if result := predicate():
                return result
        time.sleep(0.1)
    return predicate()


def sum_metric(client, name):
    text = client.ok("/metrics", token=MONITOR).decode()
    return sum(map(float, re.findall(rf"^{name}\{{.* (\S+)$", text, re.MULTILINE)))


def test_metrics_without_monitor_token_returns_404():
    with serve_gate(Gate.from_text("name: x")) as client:
        reply = client.send("/metrics")
    assert (reply.status, "GATEKEEPER_MONITOR_TOKEN" in reply.body["error"]["message"]) == (404, True)


def test_scrape_aggregates_workers_and_requires_monitor_token(tmp_path):
    shop = Shop(tmp_path)
    with (
        start_server_process(shop, "--workers", "2", "--store", shop.store, **TOKENS) as (client, _),
        ThreadPoolExecutor(8) as pool,
    ):
        assert [client.send("/metrics", token=token).status for token in (None, AGENT, APPROVER)] == [401, 403, 403]
        assert client.send("/v1/approvals", token=MONITOR).status == 403
        assert client.send("/v1/tools", {"session": "s"}, MONITOR).status == 403
        list(pool.map(lambda n: client.check(f"planted_{n}", {"planted": n}, session="planted"), range(199)))
        client.check("wire", {"amount": 500})

        def scrapes(name):
            return set(pool.map(lambda _: sum_metric(client, name), range(16)))

        assert wait_until(lambda: scrapes("gatekeeper_decisions_total") == {200})
        assert scrapes("gatekeeper_decision_duration_seconds_count") == {200}
        assert scrapes("gatekeeper_approvals_waiting") == {1}
        assert b"planted" not in client.ok("/metrics", token=MONITOR)


@contextmanager
def start_prometheus(directory, target):
    require_program("prometheus")
    job = {"job_name": "gate", "authorization": {"credentials": MONITOR}, "static_configs": [{"targets": [target]}]}
    intervals = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config = directory / "prometheus.yaml"
    config.write_text(json.dumps({"global": intervals, "rule_files": [str(ALERTS)], "scrape_configs": [job]}))
    with socket.create_server(("127.0.0.1", 0)) as port_socket:
        port = port_socket.getsockname()[1]
    options = [
        f"--config.file={config}",
        f"--storage.tsdb.path={directory}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]

    def query(expression):
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request("GET", f"/api/v1/query?{urlencode({'query': expression})}")
            reply = connection.getresponse()
            body = reply.read()
        assert reply.status in (200, 503), body
        series = json.loads(body)["data"]["result"] if reply.status == 200 else []
        return [item for item in series if not math.isnan(float(item["value"][1]))]

    with subprocess.Popen(["prometheus", *options, "--log.level=error"]) as process:
        try:
            yield query
        finally:
            process.terminate()


def iter_dashboard_queries(tenant=".*"):
    panels = json.loads((ROOT / "dashboards" / "grafana.json").read_text())["panels"]
    for target in (target for panel in panels for target in panel["targets"]):
        yield re.sub(r"\$__\w+", "1m", target["expr"].replace("$policy", ".*").replace("$tenant", tenant))
    for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]:
        # An alert has no data until it fires, so its threshold is left off.
        yield re.sub(r" [<>] [\d.]+$", "", rule["expr"])


def test_prometheus_has_data_for_every_query_and_fires_alerts(tmp_path):
    shop = Shop(tmp_path)
    policy = yaml.safe_load(shop.policy.read_text()) | {"name": 'the "odd" \\ shop', "dimensions": ["tenant"]}
    policy["rules"]["trial"] = {"tools": "wire", "mode": "shadow"}
    shop.policy.write_text(json.dumps(policy))
    with (
        start_server_process(shop, **TOKENS) as (client, _),
        start_prometheus(tmp_path, f"127.0.0.1:{client.port}") as query,
    ):
        client.check("ship", {"order_id": "A1"})
        assert wait_until(lambda: query("up == 1"))
        for number, outcome in enumerate([{"result": "taken"}, {"outcome": "lost"}]):
            client.record(client.check("take_slot", {"number": number}), **outcome)
        client.check("ship", {"order_id": "A1"})
        approval_id, _ = (client.check("wire", {"amount": amount})["approval_id"] for amount in (500, 600))
        client.ok(f"/v1/approvals/{approval_id}/approve", {"by": "ops"}, APPROVER)
        queries = list(iter_dashboard_queries())
        wait_until(lambda: all(map(query, queries)))
        assert [item for item in queries if not query(item)] == []
        assert wait_until(lambda: len(query('ALERTS{alertstate="firing"}')) >= 2)
        firing = {item["metric"]["alertname"] for item in query('ALERTS{alertstate="firing"}')}
        assert firing == {"GatekeeperLimitNearlyUsed", "GatekeeperOutcomesLost"}
        assert query("gatekeeper_store_up")[0]["metric"]["policy"] == policy["name"]
        for tenant in ("acme", "globex", "globex"):
            client.ok(
                "/v1/check", {"session": tenant, "tool": "wire", "args": {"amount": 1}, "context": {"tenant": tenant}}
            )

        def count_by_tenant():
            series = query('sum by (tenant) (gatekeeper_decisions_total{tenant!=""})')
            return {item["metric"]["tenant"]: float(item["value"][1]) for item in series}

        assert wait_until(lambda: count_by_tenant() == {"acme": 1, "globex": 2})
        by_verdict = next(item for item in iter_dashboard_queries("acme") if "sum by (verdict)" in item)
        assert [item["metric"]["verdict"] for item in wait_until(lambda: query(by_verdict))] == ["allow"]
