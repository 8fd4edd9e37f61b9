"""The report: models side by side in one HTML file that needs nothing else."""

import os
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from trunkhub import InputError, Result, __version__, open_data
from trunkhub.files import PathLike, output_file, write_text
from trunkhub.hardware import Device
from trunkhub_eval.reporting import plots
from trunkhub_eval.reporting.comparison import compare, generalisation
from trunkhub_eval.reporting.entries import Source, gather
from trunkhub_eval.reporting.exhibits import exhibits
from trunkhub_eval.trial import Data
from trunkhub_export import Extractor


def report(
    sources: Source | Sequence[Source],
    out: PathLike,
    *,
    data: Data | None = None,
    images: bool = True,
    device: Device = "auto",
) -> Path:
    """Write a page that compares models, and return its path.

    A source is a result, a result file, a folder of them, or a model, which stands for its stored
    results. With `data`, each model is first measured on it by `linear` and `geometry`. Without
    `images` the page shows no image and no file name of the data.
    """
    target = output_file(out, ".html", ".htm")
    if isinstance(sources, str | os.PathLike | Result | Extractor):
        sources = [sources]
    if not sources:
        raise InputError("the report has nothing to show; name a result file or a model")
    dataset = None if data is None else open_data(data)
    entries = gather(sources, dataset, device)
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
        entries=entries,
        groups=groups,
        spread=spread,
        spread_plot=spread and plots.plot_generalisation(spread),
        spectra=[(group, plot) for group, plot in spectra if plot],
        curves=plots.plot_curves(entries),
        exhibits=exhibits(entries, groups, prefer=dataset.name if dataset else None, images=images),
    )
    write_text(target, page)
    return target
