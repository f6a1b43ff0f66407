"""Adds up JUnit reports into one line, and fails unless every suite passed.

usage: count_tests.py REPORT EXIT_STATUS [REPORT EXIT_STATUS ...]
"""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    skipped = case.find("skipped")
    if skipped is None:
        return "passed"
    # CTest also files a test that it could not start under "skipped".
    never_started = case.get("status") == "notrun" and not skipped.get("message", "").startswith("SKIP_")
    return "failed" if never_started else "skipped"


def count(report: Path, exit_status: int) -> Counter[str]:
    counts = Counter(map(outcome, ElementTree.parse(report).iter("testcase") if report.exists() else []))
    # A runner that broke down counts as one failure, so that the line never looks better than the run.
    if exit_status != 0 or not report.exists():
        counts["failed"] = max(counts["failed"], 1)
    return counts


def main(arguments: list[str]) -> int:
    total: Counter[str] = Counter()
    for report, exit_status in zip(arguments[::2], arguments[1::2], strict=True):
        total += count(Path(report), int(exit_status))
    print(f"{total['passed']} passed, {total['failed']} failed, {total['skipped']} skipped")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
