"""MkDocs hooks for the pages that are not in docs/: the README, and the API reference."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import griffe
from mkdocs.structure.files import File

import jsparserl

ROOT = Path(__file__).parents[1]


def reference(module: ModuleType = jsparserl, title: str = "jsr") -> Iterator[tuple[str, str]]:
    """A page for a module and for each of its public submodules, which mkdocstrings fills in."""
    members = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    page = f"# {title}\n\n::: {module.__name__}\n"
    page += "    options: {members: false, show_root_heading: false, show_root_toc_entry: false}\n"
    for name, member in members.items():
        if not inspect.ismodule(member):
            if not member.__doc__:
                raise SystemExit(f"{title}.{name} is public and has no docstring")
            page += f"\n::: {member.__module__}.{member.__name__}\n"
    yield title, page
    for name, member in members.items():
        # A module that jsr offers too, such as action_sets, has its page there.
        if inspect.ismodule(member) and (module is jsparserl or name not in jsparserl.__all__):
            yield from reference(member, f"{title}.{name}")


def on_config(config):
    [pages] = (section["Reference"] for section in config.nav if "Reference" in section)
    pages.insert(0, {"API": [f"api/{title}.md" for title, _ in reference()]})


def on_files(files, config):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    pages = {"index.md": re.sub(r"\]\(docs/", "](", readme)}
    pages |= {f"api/{title}.md": page for title, page in reference()}
    for path in (ROOT / "CITATION.cff", *ROOT.glob("notebooks/*.ipynb")):
        pages[path.relative_to(ROOT).as_posix()] = path.read_bytes()
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))


class FenceExamples(griffe.Extension):
    """Marks a docstring's >>> examples as code, which Markdown would take for quotations."""

    def on_instance(self, *, obj, **_):
        if doc := obj.docstring:
            doc.value = re.sub(r"(?m)^>>>.*(\n.+)*", r"```pycon\n\g<0>\n```", doc.value)
