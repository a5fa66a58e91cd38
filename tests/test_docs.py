"""The README and the docs: examples run, links lead somewhere, and all that is public is documented."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import evostream

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def examples_in(page):
    """Each is padded with empty lines, so that a traceback has the page's own line numbers."""
    text = text_of(page)
    blocks = [block for block in BLOCK.finditer(text) if block[1] == "python"]
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in blocks]


def links_in(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", BLOCK.sub("", text_of(page)))
    return [target for target in targets if not re.match(r"\w+:", target)]


def anchors_in(path):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text_of(path)), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if examples_in(page)])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in examples_in(page):
        exec(compile(example, str(ROOT / page), "exec"), namespace)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.mark.parametrize("page", PAGES)
def test_links_and_pictures_exist(page):
    def is_broken(link):
        name, _, anchor = link.partition("#")
        path = (ROOT / page).parent / name if name else ROOT / page
        return not path.exists() or (anchor and anchor not in anchors_in(path))

    assert list(filter(is_broken, links_in(page))) == []


API = runpy.run_path(str(ROOT / ".ci" / "api.py"))
PUBLIC = {name: thing for things in API["public"]().values() for name, thing in things.items()}


def test_the_api_reference_is_what_the_docstrings_say():
    assert text_of("docs/api.md") == API["page"](), "Run: python .ci/api.py"
    assert {f"evostream.{name}" for name in evostream.__all__} <= PUBLIC.keys()


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_a_docstring_whose_parameters_are_its_own(name):
    thing = PUBLIC[name]
    parts = API["sections"](thing)
    assert parts[""]
    if "Parameters" in parts:
        described = re.findall(r"\w+", " ".join(re.findall(r"^\S.*", parts["Parameters"], re.M)))
        assert {one.name for one in API["parameters"](thing)} == set(described)


@pytest.mark.parametrize("name", API["MODELS"])
def test_a_model_has_an_example(name):
    """pytest runs the examples as doctests."""
    assert ">>> " in getattr(evostream, name).__doc__


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) - set(links_in("README.md")) == set()


def test_ci_runs_the_readmes_test_command():
    (command,) = [line for line in text_of("README.md").splitlines() if "bin/pytest" in line]
    assert set(command.split(" && ")) - set(text_of(".ci/run").splitlines()) == set()
