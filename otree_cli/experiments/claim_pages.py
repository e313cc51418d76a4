"""The verdicts as two Markdown pages: one for the Offset Tree paper's claims, and one for all others."""

import re
from collections import Counter
from dataclasses import dataclass

from otree_cli.experiments import claims
from otree_cli.experiments.claims import NOT_RUN, Finding, Published
from otree_cli.reports.text_table import TextTable, markdown, markdown_text

TITLE = "The published claims, tested"
FRONT = "README.md"
DETAILS = "claims.md"
HEADINGS = {FRONT: f"# {TITLE}", DETAILS: "# The other published claims"}
_VERDICTS = (claims.REPRODUCED, claims.INCONCLUSIVE, claims.NOT_REPRODUCED, NOT_RUN)
_HEADER = ("claim", "source", "published", "ours", "verdict", "test")
_OTHERS = "Other published tables"


@dataclass(frozen=True)
class ClaimPages:
    published: Published
    findings: list[Finding]

    @property
    def paper_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.claim.source == self.published.paper]

    @property
    def other_findings(self) -> dict[str, list[Finding]]:
        """The findings on other papers' claims, by the title of their table."""
        rest = [finding for finding in self.findings if finding not in self.paper_findings]
        tables = self.published.tables.items()
        return {
            title: [f for f in rest if f.claim.experiment in experiments] for title, experiments in tables
        }

    def summary(self) -> list[TextTable]:
        """The short tables that the terminal shows."""
        rows = [[finding.claim.claim, finding.ours, finding.verdict] for finding in self.paper_findings]
        counts = [[title, tally(findings)] for title, findings in self.other_findings.items()]
        return [
            TextTable(TITLE, ["claim", "ours", "verdict"], rows, labels=3),
            TextTable(_OTHERS, ["table", "verdicts"], counts, labels=2),
        ]

    def files(self, drift_rule: str) -> dict[str, str]:
        lines = [
            f"- [{title}]({DETAILS}#{_anchor(title)}): {tally(findings)}."
            for title, findings in self.other_findings.items()
        ]
        front = [
            HEADINGS[FRONT],
            _section("The Offset Tree paper (Beygelzimer and Langford 2009)", self.paper_findings),
            f"## {_OTHERS}",
            "\n".join(lines),
            f"`otree reproduce` wrote this page, by [these rules and sources]({DETAILS}#rules).",
        ]
        checking = "`otree reproduce --check` fails if a bound breaks, a verdict changes or a figure drifts."
        details = [
            HEADINGS[DETAILS],
            f"[The Offset Tree paper's own]({FRONT}) come first.",
            *(_section(title, findings) for title, findings in self.other_findings.items()),
            "## Rules",
            markdown_text(claims.RULES),
            f"{checking} {drift_rule}",
            "## Sources",
            "\n".join(f"- **{key}**: {text}" for key, text in self.published.sources.items()),
        ]
        return {FRONT: "\n\n".join(front) + "\n", DETAILS: "\n\n".join(details) + "\n"}


def finding_row(finding: Finding) -> list[str]:
    claim = finding.claim
    return [claim.claim, claim.source, claim.expectation, finding.ours, finding.verdict, finding.p]


def tally(findings: list[Finding]) -> str:
    counts = Counter(finding.verdict for finding in findings)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in _VERDICTS if counts[verdict])


def _section(title: str, findings: list[Finding]) -> str:
    table = markdown(TextTable(title, _HEADER, list(map(finding_row, findings)), labels=len(_HEADER)))
    ran = dict.fromkeys(finding.claim.experiment for finding in findings if finding.verdict != NOT_RUN)
    links = ", ".join(f"[{name}]({name}/table.md)" for name in ran)
    return f"{table}\nFrom {links}." if links else table.rstrip()


def _anchor(title: str) -> str:
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
