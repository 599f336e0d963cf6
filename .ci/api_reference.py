"""Writes docs/api.md from the public names and their docstrings."""

import argparse
import difflib
import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import jsparserl

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
HEADER = """# API reference

Every public name, after `import jsparserl as jsr`. `python .ci/api_reference.py` writes this page \
from the docstrings, so edit those."""
LISTS = {"Args:": "Argument", "Attributes:": "Attribute"}
WIDTH = 96


def public(module: ModuleType, prefix: str) -> Iterator[tuple[str, ModuleType, dict[str, Any]]]:
    """A module with its functions and classes, and then its public submodules likewise."""
    members = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    modules = {name: member for name, member in members.items() if inspect.ismodule(member)}
    yield prefix, module, {name: members[name] for name in members if name not in modules}
    for name, submodule in modules.items():
        yield from public(submodule, f"{prefix}.{name}")


def escaped(text: str) -> str:
    """V* and a < b stay text; code spans are kept."""
    return re.sub(r"(`[^`]*`)|([*<]|(?<!\w)_)", lambda found: found[1] or "\\" + found[2], text)


def markdown(doc: str) -> Iterator[str]:
    """A docstring's paragraphs: prose, sections in Google's style, formulas and examples."""
    for paragraph in inspect.cleandoc(doc).split("\n\n"):
        head, _, body = paragraph.partition("\n")
        if head in LISTS:
            rows = [f"| {LISTS[head]} | Meaning |", "|---|---|"]
            for item in re.split(r"\n(?=\S)", textwrap.dedent(body)):
                name, _, meaning = " ".join(item.split()).partition(": ")
                rows.append(f"| `{name}` | " + escaped(meaning).replace("|", r"\|") + " |")
            yield "\n".join(rows)
        elif head in ("Returns:", "Raises:", "Yields:"):
            yield f"**{head}** {escaped(' '.join(body.split()))}"
        elif head.startswith((">>>", "  ")):
            language = "pycon" if head.lstrip().startswith(">>>") else "text"
            yield f"```{language}\n{textwrap.dedent(paragraph)}\n```"
        else:
            yield escaped(paragraph)


def call(name: str, function: Any) -> str:
    """How it is called, without annotations: the docstrings give shapes, which say more."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    return f"{name}{inspect.Signature(parameters)}"


def methods(name: str, cls: type) -> Iterator[str]:
    """What a class itself defines and documents, and an environment's `named`."""
    inherited = {"named": cls.named} if hasattr(cls, "named") else {}
    for member, value in (inherited | dict(vars(cls))).items():
        is_property = isinstance(value, property | functools.cached_property)
        is_method = inspect.isfunction(value) or isinstance(value, classmethod | staticmethod)
        if not member.startswith("_") and (is_property or is_method) and value.__doc__:
            used = member if is_property else call(member, getattr(cls, member))
            text = "\n\n".join(markdown(value.__doc__))
            yield f"- `{name}.{used}`: " + textwrap.indent(text, "  ").lstrip()


def entry(name: str, value: Any) -> Iterator[str]:
    """One function or class."""
    if not value.__doc__:
        raise SystemExit(f"{name} is public and has no docstring")
    yield f"### `{name}`"
    if not (inspect.isclass(value) and issubclass(value, BaseException)):
        wrapped = textwrap.fill(
            call(name, value), WIDTH, subsequent_indent="    ", break_on_hyphens=False
        )
        yield f"```py\n{wrapped}\n```"
    yield from markdown(value.__doc__)
    if inspect.isclass(value) and (listed := "\n".join(methods(value.__name__, value))):
        yield listed


def page() -> str:
    """The whole reference, under a table of contents."""
    contents, parts = ["| Module | Names |", "|---|---|"], []
    for prefix, module, members in public(jsparserl, "jsr"):
        anchor = prefix.replace(".", "")
        links = ", ".join(f"[`{name}`](#{anchor}{name.lower()})" for name in members)
        contents.append(f"| [`{prefix}`](#{anchor}) | {links} |")
        parts += [f"## `{prefix}`", *markdown(module.__doc__ or "")]
        for name, value in members.items():
            parts += entry(f"{prefix}.{name}", value)
    return "\n\n".join([HEADER, "\n".join(contents), *parts]) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the page is out of date")
    check, fresh = parser.parse_args().check, page()
    if not check:
        PAGE.write_text(fresh, encoding="utf-8")
        return 0
    stored = PAGE.read_text(encoding="utf-8") if PAGE.exists() else ""
    if stored == fresh:
        return 0
    sys.stdout.writelines(
        difflib.unified_diff(stored.splitlines(True), fresh.splitlines(True), n=0)
    )
    print("docs/api.md is out of date. Run: python .ci/api_reference.py")
    return 1


if __name__ == "__main__":
    sys.exit(main())
