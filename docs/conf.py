"""Sphinx's settings for the manual. Build it with ``tox -e docs``."""

import sys
from importlib import metadata
from pathlib import Path

sys.path.append(str(Path(__file__).parent / "_ext"))

project = "scheduler_service"
release = metadata.version(project)
extensions = ["oslo_config.sphinxext", "command_help", "http_routes", "plain_links"]
nitpicky = True
highlight_language = "none"
smartquotes = False  # Otherwise --flag in a help text would lose a hyphen.

html_theme = "furo"
html_title = project
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_show_copyright = False
html_copy_source = False
