"""Builds a report of a made-up week at a refund desk, and times the page in Chromium. Needs playwright.

python -m benchmarks.report [--decisions N] [--picture FILE] [--baseline PROGRAM] [--all-details] [--trace FILE]
"""

import argparse
import random
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measuring import run_gatekeeper
from gatekeeper import Gate
from gatekeeper.replay.settings import ManualClock

POLICY = Path(__file__).parent.parent / "policies" / "shop.yaml"
MONDAY, HOUR = 1798416000, 3600
# How busy each hour of the day is.
LOAD = [1, 1, 1, 1, 1, 2, 3, 5, 8, 10, 11, 11, 10, 11, 12, 11, 9, 8, 6, 5, 4, 3, 2, 1]
FILTERS = [{"verdict": "deny"}, {"rule": "within-total"}, {"q": "A77"}, {"q": "customer"}, {"session": "7"}, {}]
TIME_FILTER = """async (view) => {
  const start = performance.now();
  await navigateTo(view);
  await new Promise(requestAnimationFrame);
  return performance.now() - start;
}"""


def simulate_conversation(gate, clock, number, agents, rng):
    """Returns how many decisions it took."""
    order, email, total = f"A{number}", f"customer{number}@example.com", rng.choice([25, 40, 90, 120, 180, 320])
    session = gate.session(f"chat-{number}", context={"agent_id": f"a{rng.randrange(agents)}", "role": "agent"})
    session.user_said(f"Please refund {order}. I am {email}")
    refund = ("refund", {"order_id": order, "amount": total}, "refunded")
    calls = [refund] * (rng.random() < 0.4)
    calls += [("find_customer", {"email": "kim@example.com"}, "c0")] * (rng.random() < 0.1)
    if not calls or rng.random() < 0.9:
        calls += [
            ("find_customer", {"email": email}, f"c{number}"),
            ("get_order", {"order_id": order}, {"id": order, "customer_id": f"c{number}", "total": total}),
            ("print_label", {"order_id": order}, "printed"),
            *[("refund", {"order_id": order, "amount": total + 15}, "refunded")] * (rng.random() < 0.15),
            *[refund] * (1 + (rng.random() < 0.1)),
        ]
    for tool, args, result in calls:
        clock.now += rng.uniform(1, 9)
        decision = session.check(tool, args)
        if decision.verdict == "ask" and rng.random() < 0.8:
            gate.approve(decision.approval_id, by="supervisor")
            calls.append((tool, args, result))
        elif decision.allowed:
            session.record(decision, result)
    return len(calls)


def write_trace(file, decisions):
    rng, clock, created, number = random.Random(1), ManualClock(MONDAY), 0, 0
    hours = rng.choices(range(7 * 24), LOAD * 7, k=decisions * 10 // 47)
    starts = sorted(MONDAY + (hour + rng.random()) * HOUR for hour in hours)
    with Gate(POLICY, store="memory://", trace=file, clock=clock) as gate:
        while created < decisions:
            clock.now = starts[number] if number < len(starts) else clock.now
            number += 1
            created += simulate_conversation(gate, clock, number, 1 + decisions // 120, rng)
    return created


def time_page(file, picture):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver, driver.chromium.launch(executable_path=shutil.which("chromium")) as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(file.as_uri())
        print(f"load: {float(page.wait_for_selector('[data-ready]').get_attribute('data-ready')):.0f} ms")
        if picture:
            page.evaluate("selectRow(listedRows.find((row, position) => position > 4 && getRules(row).length === 3))")
            page.wait_for_timeout(300)
            page.screenshot(path=picture)
        rounds = [[page.evaluate(TIME_FILTER, selector) for selector in FILTERS] for _ in range(3)]
        for selector, times in zip(FILTERS, zip(*rounds, strict=True), strict=True):
            print(f"filter {selector}: first {times[0]:.0f} ms, median {median(times):.0f} ms")


def measure_baseline(program, directory):
    """Return the CPU seconds that `program`, another version's `gatekeeper`, takes for the report in `directory`."""
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [program, "report", "trace.jsonl", "-o", "baseline.html"]
    subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=100_000)
    parser.add_argument("--picture", metavar="FILE", help="save a screenshot")
    parser.add_argument("--baseline", metavar="PROGRAM", help="the absolute path of another version's gatekeeper")
    parser.add_argument("--all-details", action="store_true", help="also time a report with every detail")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="use this trace instead of generating one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        trace, report = Path(directory, "trace.jsonl"), Path(directory, "report.html")
        if options.trace:
            trace.symlink_to(options.trace.absolute())
        else:
            print(
                f"{write_trace(trace, options.decisions):,} decisions, a trace of {trace.stat().st_size / 1e6:.1f} MB"
            )
        used = run_gatekeeper("report", trace.name, "-o", report.name, directory=directory)
        print(f"build: {used.cpu_seconds:.1f} s of CPU, {used.mebibytes:.0f} MiB of memory")
        print(f"file: {report.stat().st_size / 1e6:.1f} MB")
        if options.baseline:
            baseline = measure_baseline(options.baseline, directory)
            print(f"baseline: {baseline:.1f} s of CPU; ratio {used.cpu_seconds / baseline:.2f}")
        if options.all_details:
            detailed = run_gatekeeper("report", trace.name, "-o", "all.html", "--all-details", directory=directory)
            print(f"--all-details: {detailed.cpu_seconds:.1f} s of CPU")
        time_page(report, options.picture)


if __name__ == "__main__":
    main()
