"""A replay as JUnit XML: a suite for each file, and a test for each run."""

from collections import defaultdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gatekeeper.cli.output.cases import RunCase, RunCases
from gatekeeper.expr.template import escape_unprintable
from gatekeeper.replay.coverage import Coverage


def render_junit(cases: RunCases, coverage: Coverage | None, fail_on_gaps: bool) -> str:
    """Return `cases` and `coverage` as JUnit XML.

    Control characters are escaped, since XML cannot hold most of them even as character references.
    """
    suites: defaultdict[str, list[Element]] = defaultdict(list)
    for case in cases.by_run.values():
        suites[escape_unprintable(case.run.file)].append(_build_test_element(case))
    for diagnostic in cases.diagnostics:
        test = Element(
            "testcase", name=f"input at line {diagnostic.line}:{diagnostic.column}" if diagnostic.line else "input"
        )
        SubElement(test, "error", message=escape_unprintable(diagnostic.message)).text = escape_unprintable(
            str(diagnostic)
        )
        suites[escape_unprintable(diagnostic.file)].append(test)
    for policy in coverage.policies.values() if coverage else ():
        for name, counts in policy.guard_counts.items():
            test = Element("testcase", name=escape_unprintable(name))
            if counts.gap:
                SubElement(test, "failure" if fail_on_gaps else "skipped", message=counts.gap)
            suites[f"coverage of {escape_unprintable(policy.file)}"].append(test)
    root = Element("testsuites", name="gatekeeper")
    for name, tests in suites.items():
        suite = SubElement(root, "testsuite", name=name)
        for test in tests:
            test.attrib |= {"classname": name, "time": "0"}
            suite.append(test)
        _set_count_attributes(suite)
    _set_count_attributes(root)
    indent(root)
    # ASCII only, so that the declaration holds whatever the encoding of standard output.
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="us-ascii").decode()}'


def _build_test_element(case: RunCase) -> Element:
    """Return the `testcase` element for `case`, with its failure and listing if any."""
    run_name = f"run {case.run.position}" + (f": {case.label}" if case.label else "")
    test = Element("testcase", name=(case.label or "scenario") if case.run.source == "scenario" else run_name)
    if case.headline:
        SubElement(test, "failure", message=case.headline).text = case.failures.text
    if case.listing.lines:
        SubElement(test, "system-out").text = case.listing.text
    return test


def _set_count_attributes(parent: Element) -> None:
    """Set the test, failure, error and skip counts of `parent` from its descendants."""
    for attribute, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        parent.set(attribute, str(len(parent.findall(f".//{tag}"))))
