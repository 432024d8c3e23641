"""Builds the manual as a site in build/site, with a reference that is generated from the docstrings."""

import inspect
import pathlib
import re
import shutil

import mkdocs.commands.build
import mkdocs.config

import xlacore
from xlacore.client.ops import control, effects, elementwise, linalg, movement, reduction

ROOT = pathlib.Path(__file__).resolve().parents[1]
SOURCE, SITE = ROOT / "build" / "site-source", ROOT / "build" / "site"
NUMPY = ["jit", "fori_loop", "while_loop", "scan", "cond", "TracingError", "UnrollingWarning"]
HANDLER = {
    "force_inspection": True,  # Many names are imported lazily, or made by a function.
    "inherited_members": True,
    "show_root_heading": True,
    "show_source": False,
    "show_bases": False,
    "filters": ["!^_", "^__call__$"],
    "members_order": "alphabetical",
}


def copy_pages():
    """With the files that they link to, each where it lies in the project, so that the same links work."""
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:|#)([\w./-]+)", page.read_text())]
    for path in {*pages, *((page.parent / link).resolve() for page, link in links)}:
        if path.is_file():
            (copy := SOURCE / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


def entry(name, heading_level=2, members=True):
    return f"::: {name}\n    options:\n      heading_level: {heading_level}\n{'      members: false' * (not members)}\n"


def reference():
    """Each page's title and entries."""
    public = {name: getattr(xlacore, name) for name in xlacore.__all__ if name not in (*NUMPY, "ops", "Literal")}
    errors = [name for name, value in public.items() if inspect.isclass(value) and issubclass(value, Exception)]
    operations = []
    for family in (elementwise, movement, reduction, linalg, control, effects):
        operations += [f"## {family.__doc__.partition('.')[0]}\n"]
        operations += [entry(f"xlacore.ops.{name}", 3, members=False) for name in family.__all__]
    return {
        "NumPy and JAX": [entry(f"xlacore.{name}", members=False) for name in (*NUMPY, "jax.jit")],
        "Clients and computations": [entry(f"xlacore.{name}") for name in public if name not in errors],
        "Operations": operations,
        "Errors": [entry(f"xlacore.{name}", members=False) for name in errors],
    }


def navigation():
    """The README's sections that have a table of pages."""
    for section in (ROOT / "README.md").read_text().split("\n## "):
        rows = "".join(re.findall(r"(?m)^\| \[.*?\|", section))
        if pages := re.findall(r"\]\((docs/[\w-]+\.md)\)", rows):
            yield {section.partition("\n")[0]: pages}


def main():
    shutil.rmtree(SOURCE, ignore_errors=True)
    copy_pages()
    (SOURCE / "reference").mkdir()
    pages = {}
    for title, entries in reference().items():
        pages[title] = f"reference/{title.split()[0].lower()}.md"
        (SOURCE / pages[title]).write_text("\n".join([f"# {title}\n", *entries]))
    manual, *others = navigation()
    (settings := SOURCE.with_suffix(".yml")).write_text("site_name: xlacore\n")
    configuration = mkdocs.config.load_config(
        str(settings),
        docs_dir=str(SOURCE),
        site_dir=str(SITE),
        nav=[{"Home": "README.md"}, manual, {"Reference": list(pages.values())}, *others, "CHANGELOG.md"],
        plugins=["search", {"mkdocstrings": {"handlers": {"python": {"options": HANDLER}}}}],
        theme={"name": "readthedocs", "highlightjs": False},  # Which it would fetch from another site.
        use_directory_urls=False,  # So that it can be read without a server.
        strict=True,
    )
    mkdocs.commands.build.build(configuration)
    print(SITE / "index.html")


if __name__ == "__main__":
    main()
