"""Writes docs/api.md from the signatures and docstrings. A test fails while that page is out of date."""

import inspect
import re
import sys
from importlib import import_module
from pathlib import Path

import evostream
from evostream.io.sink import Sink

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
INTRODUCTION = """# API reference

This page lists every public class and function. In the examples, `np` is NumPy. `help()` shows the same text
for each, and adds the parameters and examples of its methods. `python .ci/api.py` writes the page from the
docstrings, so change those and not the page.
"""
MODELS = "EvolvingGaussianClusterer", "MultivariateGaussianAnomaly", "Monitor", "PerKey"
FLEETS = "PerKeyClusterer", "PerKeyDetector", "PerKeyMonitor"
MONITOR_ANSWERS = "Verdict", "Verdicts", "Incident", "Change", "Band"


def public():
    """For each section of the page, its objects by their full names."""

    def named(module, names=None):
        home = import_module(module)
        return {f"{module}.{name}": getattr(home, name) for name in names or home.__all__}

    rest = named("evostream", sorted(set(evostream.__all__) - set(MODELS)))
    return {
        "Models": named("evostream", MODELS),
        "What a `PerKey` of each kind of model can do": named("evostream.models.per_key", FLEETS),
        "Functions": {name: thing for name, thing in rest.items() if not inspect.isclass(thing)},
        "Tables, answers and errors": {name: thing for name, thing in rest.items() if inspect.isclass(thing)},
        "A detector's reasons": named("evostream.models.learner", ["Reasons"]),
        "A monitor's answers": named("evostream.models.monitor_answers", MONITOR_ANSWERS),
        "Reports": named("evostream.report"),
        "Pictures": named("evostream.plot"),
        "scikit-learn": named("evostream.sklearn"),
        "Dask": named("evostream.dask"),
        "Synthetic streams": named("evostream.generators", ["Blobs", "Servers", "Block"]),
    }


def parameters(thing):
    # A fleet's __new__ takes anything, and so does the __init__ that pydantic gives a generator.
    has_own = inspect.isclass(thing) and inspect.isfunction(vars(thing).get("__init__"))
    try:
        found = inspect.signature(thing.__init__ if has_own else thing).parameters.values()
    except ValueError:  # an exception has none
        return []
    return [one for one in found if one.name != "self"]


def signature(name, thing):
    """Without the annotations, which the parameters' text says better."""
    bare = [one.replace(annotation=one.empty) for one in parameters(thing)]
    text = re.sub(r"<function .*?>|<[\w.]+ object at \w+>", "...", str(inspect.Signature(bare)))
    return name + text.replace("datetime.timedelta", "timedelta")


def sections(thing):
    """The parts of a docstring in NumPy's style, by their headings. The first has none."""
    text = inspect.cleandoc(thing.__doc__ or "")
    first, *rest = re.split(r"^(\w[\w ]*)\n-{3,}\n", text, flags=re.M)
    return {"": first.split(">>> ")[0].strip(), **dict(zip(rest[::2], rest[1::2], strict=True))}


def members(cls):
    """Our own public methods and properties, but not those that only a run or a page uses."""
    found = {}
    bases = [base for base in cls.__mro__ if base is cls or base is not evostream.PerKey]
    for base in (base for base in bases if base.__module__.startswith("evostream")):
        for name, member in vars(base).items():
            if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)):
                found.setdefault(name, member)
    hidden = {"process", "answers", "working_clusters"}
    hidden |= {*vars(Sink), "listed", "span", "packed"} if issubclass(cls, Sink) else set()
    return {name: member for name, member in found.items() if member.__doc__ and name not in hidden}


def one_line(text):
    return " ".join(text.split())


def example(text):
    """Its prose stays prose, and each run of doctest lines is fenced."""
    parts = text.strip().split("\n\n")
    return "\n\n".join(f"```pycon\n{part}\n```" if part.startswith(">>>") else part for part in parts)


def entry(name, thing):
    parts, call = sections(thing), signature(name, thing)
    if len(call) > 100:
        call = re.sub(r"(.{60,100},) ", "\\1\n    ", call)
    short = name.rpartition(".")[2]
    blocks = [f"### {short}", f"```text\n{call}\n```" * (short not in FLEETS), parts[""]]
    for heading in "Parameters", "Returns", "Attributes":
        if items := re.findall(r"^(\S.*)\n((?: {4}.*\n?)+)", parts.get(heading, ""), re.M):
            blocks += [f"{heading}:", "\n".join(f"- `{names}`: {one_line(text)}" for names, text in items)]
    if "Examples" in parts:
        blocks.append(example(parts["Examples"]))
    if inspect.isclass(thing) and (own := members(thing)):
        lines = [
            f"- `{word if isinstance(member, property) else signature(word, member)}`: "
            + one_line(sections(member)[""])
            for word, member in own.items()
        ]
        blocks += ["Methods and properties:", "\n".join(lines)]
    return "\n\n".join(filter(None, blocks))


def page():
    found = {heading: things for heading, things in public().items() if things}
    lines = []
    for heading, things in found.items():
        names = [name.rpartition(".")[2] for name in things]
        lines.append(f"- {heading}: " + ", ".join(f"[`{name}`](#{name.lower()})" for name in names))
    blocks = [INTRODUCTION.strip(), "\n".join(lines)]
    for heading, things in found.items():
        blocks += [f"## {heading}", *(entry(name, thing) for name, thing in things.items())]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
    print(f"Wrote {PAGE}.", file=sys.stderr)
