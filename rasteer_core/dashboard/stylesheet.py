"""The CSS that every page gets."""

from rasteer_core.drawing import style
from rasteer_core.text.documents import asset

STYLE = f"""<style>
[data-testid="stMainBlockContainer"] {{ padding: 4.2rem 2rem 3rem }}
[data-testid="stSidebarHeader"] {{ height: 2.2rem; margin: 0 }}
[data-testid="stProgress"] * {{ transition: none !important }}
/* Streamlit leaves a replaced widget in view while it has the focus, which `display: none` would take away. */
[data-retained] {{ position: absolute !important; opacity: 0 !important; transition: none !important;
  pointer-events: none }}
[class*="st-key-csv-chart"] {{ margin: -1.2rem 0 -.6rem; z-index: 1; font-size: .875rem }}
.js-plotly-plot :is(.xaxislayer-above, .yaxislayer-above, .infolayer, .barlayer, .heatmaplayer) text {{
  fill: currentColor !important; fill-opacity: 1 !important }}
.js-plotly-plot .errorbar path {{ stroke: currentColor !important; stroke-opacity: .7 !important }}
.js-plotly-plot .gtitle, .js-plotly-plot .gtitle * {{ font-weight: 400 !important; opacity: .85 }}
textarea {{ font-family: "Source Code Pro", monospace !important }}
.lead {{ font-size: 1.3rem; font-weight: 600; line-height: 1.35; margin: 0; overflow-wrap: anywhere }}
[class*="st-key-unseen"], [data-testid="stLayoutWrapper"]:has(> [class*="st-key-unseen"]),
[data-testid="stLayoutWrapper"]:has(> [data-testid="stVerticalBlock"]:empty) {{ display: none }}
/* Sentences that change under a slider keep their room, so that nothing moves under the pointer. */
.st-key-headline {{ min-height: 2rem; gap: .4rem }}
[data-testid="stCode"] {{ position: relative }} [data-testid="stCode"] pre {{ padding-right: 4.5rem }}
.copy {{ position: absolute; top: .5rem; right: .5rem; padding: .1rem .6rem; font-size: .85rem; color: inherit;
  background: rgba(128,128,128,.15); border: 1px solid rgba(128,128,128,.4); border-radius: 6px }}
/* What is below stays put when the figures arrive. */
.st-key-tuning-awaited {{ min-height: 27rem }}
.terms {{ columns: 20rem; font-size: .92rem; border-left: 3px solid rgba(128,128,128,.4); padding-left: .7rem }}
.terms p {{ margin: 0 0 .3rem; font-size: inherit; break-inside: avoid }}
.prose {{ margin: 0 }}
@media (max-width: 1100px) {{ .st-key-headline {{ min-height: 3.6rem }} }}
@media (max-width: 640px) {{
  [data-testid="stMainBlockContainer"] {{ padding: 3.6rem .8rem 3rem }}
  p.lead {{ font-size: 1.05rem }} .answers {{ gap: .4rem }} div.answer {{ padding: .3rem .5rem }} }}
.lead.minor {{ font-size: 1.05rem }}
.tokens {{ display: flex; flex-wrap: wrap; gap: 3px; max-height: 9rem; overflow-y: auto }}
.text {{ font-family: "Source Code Pro", monospace }}
.source {{ display: inline-flex; flex-direction: column; align-items: center; border-radius: 4px; padding: 2px;
  outline: 1px solid rgba(128,128,128,.25) }}
.source .chip {{ background: none }}
{asset("chips.css")}
.answers {{ display: flex; gap: 1rem }}
.answer {{ flex: 1; min-width: 0; padding: .4rem .9rem; border-radius: 6px; background: rgba(128,128,128,.1);
  border-left: 6px solid {style.UNSTEERED} }}
.answer.said {{ display: flex; gap: .2rem 1.2rem; align-items: center; flex-wrap: wrap }}
.answer.said > div {{ max-width: 100% }} .answer.said > div + div {{ flex: 1 1 13rem; min-width: 0 }}
.answer.steered {{ border-color: {style.STEERED} }}
.answer b {{ display: block; font-size: 1.9rem; line-height: 1.3; margin: .1rem 0 }}
.text {{ white-space: pre-wrap; overflow-wrap: anywhere; margin: .3rem 0 }}
.fired p {{ margin: .5rem 0 0 }}
.passage {{ display: flex; flex-wrap: wrap; gap: 0 1rem; align-items: baseline; font-variant-numeric: tabular-nums }}
.passage .text {{ flex: 1 1 14rem; white-space: normal; font-size: .9rem }}
.passage .text .chip {{ font-weight: 700; background: {style.translucent(style.FOR, 0.35)} }}
.text .given {{ opacity: .6 }}
.text mark {{ background: {style.translucent(style.STEERED, 0.35)}; color: inherit;
  outline: 2px solid {style.STEERED} }}
</style>"""
