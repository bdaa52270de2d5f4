"""One self-contained HTML page that shows a net, and what a sample becomes inside it."""

from convloom.page.document import framed, render, save

__all__ = ["framed", "render", "save"]
