"""The report: models side by side in one HTML file that needs nothing else."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from jinja2 import Environment, PackageLoader, StrictUndefined

from trunkhub import InputError, Result, __version__, open_data
from trunkhub.core.files import PathLike, output_file, page_guard, write_text
from trunkhub.core.keywords import with_defaults
from trunkhub_eval.options import ReportOptions
from trunkhub_eval.reporting import plots
from trunkhub_eval.reporting.comparison import compare, generalisation, plain_name
from trunkhub_eval.reporting.entries import Source, gather
from trunkhub_eval.reporting.gallery import galleries
from trunkhub_export import Extractor


def report(
    sources: Source | Sequence[Source], out: PathLike, **options: Unpack[ReportOptions]
) -> Path:
    """Write one self-contained HTML page that compares models.

    Args:
        sources: Results, result files, folders of them, or models, which stand for their stored
            results. The first model is the baseline.
        out: An `.html` file.
        **options: Any of `ReportOptions`.

    Returns:
        The page's path.
    """
    options = with_defaults(ReportOptions, options)
    data = options["data"]

    target = output_file(out, ".html", ".htm", guard=page_guard)
    if isinstance(sources, str | os.PathLike | Result | Extractor):
        sources = [sources]
    if not sources:
        raise InputError("the report has nothing to show; name a result file or a model")
    dataset = None if data is None else open_data(data)
    entries = gather(sources, dataset, options["device"])
    groups = compare(entries)
    spread = generalisation(entries, groups)
    spectra = [
        (g, plots.plot_spectra(entries, g)) for g in groups if g.first.protocol == "geometry"
    ]
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        version=__version__,
        plain_name=plain_name,
        entries=entries,
        groups=groups,
        spread=spread,
        spread_plot=spread and plots.plot_generalisation(spread),
        spectra=[(group, plot) for group, plot in spectra if plot],
        curves=plots.plot_curves(entries),
        galleries=galleries(
            entries, groups, prefer=dataset.name if dataset else None, images=options["images"]
        ),
    )
    write_text(target, page, page_guard)
    return target
