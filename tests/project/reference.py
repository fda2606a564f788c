"""The entries of docs/api.md. `python -m tests.project.reference` rewrites their signatures.

An entry is a name in backticks before the colon of a list item: `fr.module.name`, or `Class.member`
for a class that the page lists. Brackets after it hold its signature. Start a new one as `name()`.
"""

import inspect
import pkgutil
import re

import tf_freqrobust as fr
from tests.project.sources import PACKAGE, ROOT

PAGE = ROOT / "docs" / "api.md"
HEAD = re.compile(r"^ *- `[^`]+`(?:, `[^`]+`)*(?=:)", re.MULTILINE)
ENTRY = re.compile(r"`([\w.]+)(\([^`]*\))?`")

SHORT_DEFAULTS = {
    repr(fr.attacks.PGD()): "PGD()",
    repr(fr.attacks.Triage()): "Triage()",
    repr(fr.Band.split(4)): "Band.split(4)",
    repr(fr.corruptions.NAMES): "NAMES",
    repr(2**31): "2**31",
    "<factory>": "...",
}
MACHINE_DEPENDENT = {"threads"}


class Text(str):
    __repr__ = str.__str__


def entries(text):
    """Each name, and the signature shown for it or ""."""
    return dict(entry for head in HEAD.findall(text) for entry in ENTRY.findall(head))


def resolve(name, names):
    """The object of an entry. `names` are the page's, among which a member's class is."""
    top, _, rest = name.partition(".")
    if top in ("fr", PACKAGE):
        return pkgutil.resolve_name(f"{PACKAGE}.{rest}")
    (owner,) = (other for other in names if other.endswith(f".{top}"))
    return getattr(resolve(owner, names), rest)


def signature(function):
    """As a caller would write it: without `self` and annotations."""

    def plain(parameter):
        default = parameter.default
        if parameter.name in MACHINE_DEPENDENT:
            default = Text("...")
        elif default is not parameter.empty:
            default = Text(SHORT_DEFAULTS.get(repr(default), repr(default).replace("'", '"')))
        return parameter.replace(default=default, annotation=parameter.empty)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([plain(one) for one in parameters if one.name != "self"]))


def updated(text):
    """The page with the code's signatures. Only a class may go without one."""
    names = entries(text)

    def entry(match):
        name, shown = match.groups()
        found = resolve(name, names)
        return f"`{name}{signature(found) if shown or inspect.isroutine(found) else ''}`"

    return HEAD.sub(lambda head: ENTRY.sub(entry, head[0]), text)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text("utf-8")), "utf-8")
