"""The ``routes`` directive, which lists the HTTP API's routes from its OpenAPI description."""

import json
import re

from sphinx.util.docutils import SphinxDirective

from scheduler_service.daemon.http.api import ROUTES, description


class Routes(SphinxDirective):
    def run(self):
        paths = description.describe(ROUTES)["paths"]
        lines = [
            line
            for path, operations in paths.items()
            for method, operation in operations.items()
            for line in _section(f"{method.upper()} {path}", operation)
        ]
        text = re.sub(r"(?<!`)`([^`\n]+)`(?!`)", r"``\1``", "\n".join(lines))  # From Markdown.
        return self.parse_text_to_nodes(text, allow_section_headings=True)


def _section(title, operation):
    yield from (title, "=" * len(title), "", operation["summary"], "")
    for parameter in operation["parameters"]:
        if parameter["in"] == "query":
            schema = parameter["schema"]
            kind = " or ".join(schema.get("enum", ())) or schema.get("type", "string")
            yield from (f"- ``?{parameter['name']}`` ({kind}). {schema.get('description', '')}", "")
    if body := operation.get("requestBody"):
        example = json.dumps(body["content"]["application/json"]["example"])
        yield from ("For example, with this body:", "", ".. code:: json", "", f"    {example}", "")
    yield from (f"Its status is one of {', '.join(operation['responses'])}.", "")


def setup(app):
    app.add_directive("routes", Routes)
