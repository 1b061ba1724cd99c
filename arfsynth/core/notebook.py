"""HTML views for notebooks. They bring no style sheet, which would leak into the notebook's own."""

from collections.abc import Sequence

_MOST_ROWS = 60
# The classes keep MathJax from typesetting what lies between two dollar signs in users' text.
_TEMPLATE = """<div class="tex2jax_ignore mathjax_ignore"><p><b>{{ title }}</b></p>
{% for part in parts %}{% if part is string %}<p>{{ part }}</p>
{% elif part is mapping %}<table><tr>{% for cell in part.header %}<th>{{ cell }}</th>{% endfor %}</tr>
{% for row in part.rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>{% endfor %}</table>
{% if part.more > 0 %}<p>and {{ "{:,}".format(part.more) }} more</p>{% endif %}
{% else %}<ul>{% for item in part %}<li>{{ item }}</li>{% endfor %}</ul>{% endif %}{% endfor %}</div>"""


def view(title: str, *parts: str | Sequence[str] | dict[str, object]) -> str:
    """Render a `_repr_html_`. A part is a paragraph, a list of bullet points, or a `long_table`."""
    from jinja2 import Template

    return str(Template(_TEMPLATE, autoescape=True).render(title=title, parts=parts))


def long_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> dict[str, object]:
    """Make a part of a `view` that shows the first rows of a table, and counts the rest."""
    return {"header": header, "rows": rows[:_MOST_ROWS], "more": len(rows) - _MOST_ROWS}
