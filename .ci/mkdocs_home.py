"""MkDocs hooks that bring the README, the changelog and the licence into the site from above docs/."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent


def on_files(files, config):
    for name, page in ("README.md", "index.md"), ("CHANGELOG.md", "CHANGELOG.md"):
        text = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    files.append(File.generated(config, "LICENSE", abs_src_path=str(ROOT / "LICENSE")))
    return files


def on_page_markdown(markdown, **_):
    return markdown.replace("](../README.md", "](index.md").replace("](../CHANGELOG.md", "](CHANGELOG.md")
