"""Lets the pages use plain links, which also work when they are read in the repository.

A link such as ```Groups <rules.rst#groups>`_`` leads to that section of the built page, and one to
any other file of the repository downloads it. A link that leads nowhere is a warning. The links in
``index.rst`` also make the sidebar, so a page that the index leaves out is a warning too.
"""

import re
from urllib.parse import urlsplit

from docutils import nodes
from sphinx import addnodes
from sphinx.transforms import SphinxTransform
from sphinx.util import logging
from sphinx.util.nodes import make_refnode

LOG = logging.getLogger(__name__)


class MarkLinks(SphinxTransform):
    """Turns each relative link into a node that Sphinx resolves."""

    default_priority = 700  # This is after docutils has given named links their addresses.

    def apply(self):
        for link in list(self.document.findall(nodes.reference)):
            address = urlsplit(link.get("refuri", ""))
            if address.path and not address.scheme:
                link.replace_self(self._marked(link, address))

    def _marked(self, link, address):
        page = self.env.path2doc(self.env.relfn2path(address.path)[1])
        text = nodes.inline("", "", *link.children)
        if page in self.env.found_docs:
            target = {"reftarget": link["refuri"], "page": page, "section": address.fragment}
            return addnodes.pending_xref("", text, refdomain="", reftype="plain", **target)
        return addnodes.download_reference("", "", text, reftarget=address.path)


def resolve(app, env, link, text):
    if link["reftype"] != "plain":
        return None
    page, section = link["page"], link["section"]
    anchor = _anchors(env.tocs[page]).get(section)
    if anchor is None:
        LOG.warning("%s names no section", link["reftarget"], location=link)
        return text
    return make_refnode(app.builder, link.get("refdoc", env.docname), page, anchor, text)


def _anchors(contents):
    """Map each name that GitHub gives a section to the id that it has in the built page."""
    anchors = {"": ""}
    for entry in contents.findall(nodes.reference):
        anchor = entry["anchorname"].lstrip("#")
        slug = re.sub(r"[^\w -]", "", entry.astext().lower()).replace(" ", "-")
        anchors[slug] = anchors[anchor] = anchor
    return anchors


def add_sidebar(app, page, source):
    """Give the index a hidden table of contents for each of its sections."""
    if page != app.config.root_doc:
        return
    _, *sections = re.split(r"(?m)^(?<=\n\n)(\w.*)\n=+\n", source[0])
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        pages = re.findall(r"(?m)^`.*? <([\w/-]+)\.rst>`_", text)
        lines = [":hidden:", f":caption: {title}", "", *pages]
        source[0] += "\n.. toctree::\n" + "".join(f"   {line}\n" for line in lines)


def setup(app):
    app.add_transform(MarkLinks)
    app.connect("missing-reference", resolve)
    app.connect("source-read", add_sidebar)
