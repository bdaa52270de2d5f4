"""Text files made from the templates that a package ships."""

from functools import cache
from typing import Any

import jinja2

from convloom.deployment.names import comment_text


@cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["comment"] = comment_text
    return environment


def render(package: str, template: str, **values: Any) -> str:
    """Nothing is escaped: pass a user's names through `identifier` or the `comment` filter."""
    return _environment(package).get_template(template).render(values)
