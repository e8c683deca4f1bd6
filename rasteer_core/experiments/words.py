"""An experiment's finding, in words and figures."""

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from rasteer_core.analyses.common.parts import Charts
from rasteer_core.experiments import figures as findings

if TYPE_CHECKING:
    from rasteer_core.experiments.finding import Finding


def finding_charts(finding: "Finding") -> Charts:
    drawn = findings.finding_charts(finding.table, finding.details, finding.measure)
    return {chart.name: partial(drawn.__getitem__, index) for index, chart in enumerate(drawn)}


def finding_summary(finding: "Finding") -> tuple[str, pd.DataFrame]:
    """Each series' mean over sub-tasks, at each k."""
    table = finding.table
    groups = table.groupby([name for name in ("series", "top_k") if name in table], sort=False)
    return finding.sentence, groups[list(table.filter(["accuracy", "top1"]))].mean().reset_index().head(8)
