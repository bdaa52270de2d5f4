"""What the C and Verilog exports share: the integer core, the folder, and the comparison."""

from convloom.deployment.comparison import Difference, Verification, compare
from convloom.deployment.core import Deployment, integer_core
from convloom.deployment.folder import Folder, open_folder, write_folder
from convloom.deployment.names import comment_text, identifier, unique_identifiers
from convloom.deployment.templates import render

__all__ = [
    "Deployment",
    "Difference",
    "Folder",
    "Verification",
    "comment_text",
    "compare",
    "identifier",
    "integer_core",
    "open_folder",
    "render",
    "unique_identifiers",
    "write_folder",
]
