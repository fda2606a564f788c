"""Fills a template into one HTML file that needs no network and no script."""

from pathlib import Path
from typing import Any

import jinja2

import tf_freqrobust
from tf_freqrobust.results import write_atomically
from tf_freqrobust.results.files import PathLike


def render(template: str, path: PathLike, **values: Any) -> Path:
    """Writes the page atomically, and returns its path. All values are escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tf_freqrobust.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(version=tf_freqrobust.__version__, **values)
    with write_atomically(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    return Path(path).expanduser()
