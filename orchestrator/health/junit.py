"""Findings as JUnit XML: a failing test per finding, and a passing one per healthy host."""

import re
from xml.etree import ElementTree

from .finding import Finding

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def to_junit(hosts: list[str], measured: list[str], findings: list[Finding]) -> bytes:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="orch check")
    for finding in findings:
        name = " ".join(filter(None, (finding.subject, finding.kind, finding.topic)))
        case = ElementTree.SubElement(suite, "testcase", classname=finding.host, name=name)
        ElementTree.SubElement(case, "failure", type=finding.kind, message=finding.message).text = str(
            finding
        )
    sick = {finding.host for finding in findings}
    for host in hosts:
        if host not in sick:
            case = ElementTree.SubElement(suite, "testcase", classname=host, name=host)
            if host not in measured:
                ElementTree.SubElement(case, "skipped", message="never measured")
    counts = {
        "tests": len(suite),
        "failures": len(findings),
        "errors": 0,
        "skipped": len(suite.findall("*/skipped")),
    }
    suite.attrib.update({name: str(count) for name, count in counts.items()})
    ElementTree.indent(root)
    text = _NOT_XML.sub("", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.encode()
