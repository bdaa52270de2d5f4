"""ONNX's names for the ops that have no settings, shared by the reader and the writer."""

from convloom.graph import Op
from convloom.graph.ops import elementwise as ew

PLAIN_OPS: dict[str, Op] = {
    "Add": ew.Add(),
    "Div": ew.Div(),
    "Exp": ew.Exp(),
    "HardSwish": ew.HardSwish(),
    "Identity": ew.Identity(),
    "Log": ew.Log(),
    "Max": ew.Maximum(),
    "Min": ew.Minimum(),
    "Mul": ew.Mul(),
    "PRelu": ew.PRelu(),
    "Relu": ew.Relu(),
    "Sigmoid": ew.Sigmoid(),
    "Sqrt": ew.Sqrt(),
    "Sub": ew.Sub(),
    "Tanh": ew.Tanh(),
}

# The primitives of `graph.expr`.
PRIMITIVES = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "max": "Max",
    "min": "Min",
    "less": "Less",
    "equal": "Equal",
    "where": "Where",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "tanh": "Tanh",
    "round": "Round",
}
