"""The report as one page that needs no other file and no network."""

import base64
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from harness.report.document import LEGEND, Report
from harness.report.outputs.details import Details


@cache
def _page() -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("page")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment.get_template("page.html")


def render_html(report: Report) -> str:
    details = Details([analysis for part in report.parts for analysis in part.analyses])
    return _page().render(report=report, details=details, legend=LEGEND)
