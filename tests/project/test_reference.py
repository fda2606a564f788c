"""Holds docs/api.md to the code."""

import doctest
import inspect
import re

import keras
import pytest

import tf_freqrobust as fr
from tests.project.reference import PAGE, entries, resolve, updated
from tests.project.sources import ROOT

pytestmark = pytest.mark.once

TEXT = PAGE.read_text("utf-8")
NAME = re.compile(r"\bfr(?:\.\w+)+")


def public_names():
    """What `fr` and its modules export; without an `__all__`, what a module defines."""
    for name in fr.__all__:
        found = getattr(fr, name)
        if not inspect.ismodule(found):
            yield f"fr.{name}"
            continue
        defined = [key for key, value in vars(found).items() if inspect.getmodule(value) is found]
        for member in getattr(found, "__all__", defined):
            is_at_top_too = getattr(fr, member, None) is getattr(found, member)
            if not member.startswith("_") and not is_at_top_too:
                yield f"fr.{name}.{member}"


def test_every_public_name_is_listed():
    public = set(public_names())
    assert {"fr.evaluate", "fr.attacks.PGD", "fr.metrics.auroc"} <= public
    assert not public - entries(TEXT).keys(), "Add them to docs/api.md."


def test_the_signatures_are_the_codes():
    stale = set(TEXT.splitlines()) ^ set(updated(TEXT).splitlines())
    assert not stale, "Run `python -m tests.project.reference` to rewrite them."


@pytest.mark.parametrize("wrong", ["(images, block_size=4)", "(images, size=8)", "(images)", ""])
def test_a_wrong_signature_is_put_right(wrong):
    assert updated(f"- `fr.dct2{wrong}`: Text.") == "- `fr.dct2(images, block_size=8)`: Text."


def test_a_name_that_is_gone_is_noticed():
    with pytest.raises(AttributeError, match="gone"):
        resolve("Band.gone", ["fr.Band"])


def test_the_names_in_the_guides_exist():
    pages = [ROOT / "README.md", *PAGE.parent.glob("*.md")]
    names = {name for page in pages for name in NAME.findall(page.read_text("utf-8"))}
    assert "fr.attacks.FGSM.rs" in names
    for name in names:
        resolve(name, [])


def test_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    unfenced = re.sub(r"^```.*", "", TEXT, flags=re.MULTILINE)
    examples = doctest.DocTestParser().get_doctest(unfenced, {}, PAGE.name, str(PAGE), 0)
    outcome = doctest.DocTestRunner(verbose=False).run(examples)
    assert outcome.attempted == TEXT.count(">>> ") and not outcome.failed
