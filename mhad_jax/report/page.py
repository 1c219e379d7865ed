"""The self-contained HTML report."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jinja2

from mhad_jax import __version__
from mhad_jax.report.tables.table import Table

if TYPE_CHECKING:  # Not lazy: `dataclass` reads annotations, which would import Matplotlib.
    from mhad_jax.io.plotting import Picture


@dataclasses.dataclass(frozen=True)
class Section:
    """`lead` tables come before the pictures, and `tables` after them."""

    title: str
    heading: str
    notes: Sequence[str]
    lead: Sequence[Table]
    pictures: Sequence["Picture"] = ()
    tables: Sequence[Table] = ()


def render(sections: Sequence[Section]) -> str:
    loader = jinja2.PackageLoader("mhad_jax.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return environment.get_template("report.html").render(sections=sections, version=__version__)
