"""How a result shows itself in a terminal and in a notebook."""

from pathlib import Path

import pandas as pd
import plotly.graph_objects as go

from rasteer_core.analyses.common.parts import Charts
from rasteer_core.drawing.publishing import COLUMN, save_figure, standalone
from rasteer_core.errors import require_choice
from rasteer_core.text.documents import render
from rasteer_core.text.labels import printable
from rasteer_core.text.methods import methods_paragraph
from rasteer_core.text.tables import readable


class Displayed:
    """A result gives its `charts` and its `summary`, and gets the rest from here."""

    def charts(self) -> Charts:
        """The page's own figures by name, with the usual one first."""
        raise NotImplementedError

    def summary(self) -> tuple[str, pd.DataFrame]:
        """The answer in a sentence, and a few rows that bear it out."""
        raise NotImplementedError

    def procedure(self) -> str:
        """What was done, with the counts that were used: this result's own part of `methods`."""
        return ""

    def plot(self, which: str | None = None) -> go.Figure:
        """The Plotly figure named `which`, or the usual one.

        >>> type(study.explain("print(str(42").plot()).__name__
        'Figure'
        """
        charts = self.charts()
        which = next(iter(charts)) if which is None else which
        require_choice("The figure", which, charts)
        return standalone(charts[which](), getattr(self, "provenance", {}))

    def save_figure(
        self, path: str | Path, which: str | None = None, *, width: float = COLUMN, height: float | None = None
    ) -> Path:
        """Write the figure named `which`, or the usual one, to `path`. It needs `rasteer-explorer[figures]`.

        The name's ending gives the format. `width` and `height` are in inches; by default it fits a paper's column.

        >>> study.scan().save_figure("scan.jpg")
        Traceback (most recent call last):
        rasteer_core.errors.RasteerError: The ending of a figure's file must be one of .svg, .pdf, .png, not '.jpg'.
        """
        return save_figure(self.plot(which), path, width, height)

    @property
    def methods(self) -> str:
        """A paragraph for a paper: the model, the task, any plan, and what was done.

        >>> study.scan().methods
        'We ran ... The task was ...'
        """
        return methods_paragraph(getattr(self, "provenance", {}), self.procedure())

    def __repr__(self) -> str:
        sentence, table = self.summary()
        lines = [f"{type(self).__name__}: {sentence}", readable(table).to_string(index=False), *self._model_warnings()]
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        sentence, table = self.summary()
        return render(
            "summary", sentence=sentence, data=table, figures=list(self.charts()), notes=self._model_warnings()
        )

    def _model_warnings(self) -> list[str]:
        return getattr(self, "provenance", {}).get("warnings", [])
