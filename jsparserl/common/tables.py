"""Names and values as text, for terminals and notebooks."""

import html
from collections.abc import Mapping
from typing import Any


def text_table(rows: Mapping[str, Any]) -> str:
    """Aligned plain text."""
    width = max(map(len, rows))
    return "\n".join(f"{name:<{width}}  {value}" for name, value in rows.items())


def html_table(rows: Mapping[str, Any]) -> str:
    """HTML in which every value stays text, also to MathJax."""
    row = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
    body = "".join(row.format(html.escape(name), html.escape(str(x))) for name, x in rows.items())
    return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'


def call_text(name: str, arguments: Mapping[str, Any]) -> str:
    """`name(a=1, b='x')`, without the arguments that are None."""
    shown = (f"{key}={_text(value)}" for key, value in arguments.items() if value is not None)
    return f"{name}({', '.join(shown)})"


def _text(value: Any) -> str:
    """A function stands as its name, since its address differs from run to run."""
    if hasattr(value, "tolist"):
        return repr(value.tolist())
    return getattr(value, "__name__", None) or repr(value)
