"""Models as format version 1 stored them. These files are never written again."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import convloom as cl

FLOAT, INT8 = (Path(__file__).with_name(f"version_1{kind}.onnx") for kind in ("", ".int8"))


@pytest.mark.parametrize(("path", "tolerance"), [(FLOAT, 1e-4), (INT8, 0)], ids=["float", "int8"])
def test_a_stored_model_opens_whole(path, tolerance):
    model, x = cl.load(path), cl.load_data("mnist-sample").test[:50]
    x = x.reshape(-1, 1, 28, 28).astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"input": x})
    np.testing.assert_allclose(cl.compile(model)(x), expected, rtol=0, atol=tolerance)
    assert model.classes == tuple("0123456789")
    assert model.normalization.mean == pytest.approx((33.04,), abs=0.01)


def test_a_stored_int8_model_is_still_an_integer_graph(tmp_path, tool):
    tool("cc", "gcc")
    assert "conv1" in [layer.name for layer in cl.load(INT8).losses]
    cl.export(INT8, "c", tmp_path)
    assert cl.verify(tmp_path, "mnist-sample", samples=10).passed
