"""`export --until` ends a model at a layer, for every target."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from typer.testing import CliRunner

import convloom as cl
from convloom.cli.app import app
from convloom.deployment import open_folder
from convloom.errors import ConvloomError
from convloom.model import Model
from convloom.quantization import quantize_graph
from tests.frontends.tflite.integer_files import IntegerNet
from tests.quantization.common import net, pixels

GRAPH = net("conv(4, 3), relu(), max_pool(2), flatten(), dense(3), softmax()", (1, 8, 8))
SAMPLES = pixels(GRAPH, 8)
FLOAT = Model(GRAPH, classes=("a", "b", "c"))


@pytest.fixture(scope="module")
def int8():
    return replace(FLOAT, graph=quantize_graph(GRAPH, SAMPLES))


@pytest.mark.parametrize("quantized", [False, True])
def test_each_layer_gives_its_activations_in_onnx_runtime(quantized, int8, tmp_path):
    model, samples = int8 if quantized else FLOAT, SAMPLES.astype(np.float32)
    for name, expected in model.activations(samples).items():
        cl.export(model, "onnx", tmp_path / "cut.onnx", until=name, force=True)
        session = onnxruntime.InferenceSession(tmp_path / "cut.onnx")
        (found,) = session.run(None, {session.get_inputs()[0].name: samples})
        np.testing.assert_allclose(found, expected, 1e-4, 1e-4)
        assert bool(cl.load(tmp_path / "cut.onnx").classes) == (expected.shape[1:] == (3,))


def test_c_gives_several_layers_in_the_order_asked(int8, tmp_path, tool):
    tool("cc", "gcc")
    int8.save(file := tmp_path / "int8.onnx")
    arguments = ["export", str(file), "--to", "c", "--out", str(tmp_path / "c"), "--json"]
    done = CliRunner().invoke(app, [*arguments, "--until", "pool1", "--until", "conv1"])
    assert json.loads(done.stdout)["outputs"] == ["pool1", "conv1"]
    assert "CLASS_NAMES" not in (tmp_path / "c" / "model.h").read_text()
    assert cl.verify(tmp_path / "c", SAMPLES).passed


@pytest.mark.parametrize("arch", ["stream", "systolic"])
def test_verilog_ends_there_too(arch, int8, tmp_path):
    cl.export(int8, "verilog", tmp_path, arch=arch, multipliers=16, until="pool1")
    assert [y.node.shape for y in open_folder(tmp_path).deployment().outputs] == [(4, 3, 3)]


def test_a_cut_tflite_file_keeps_its_rounding(shared, tmp_path, tool):
    tool("cc", "gcc")
    model = cl.load(shared / "models" / "tflite" / "tiny_resnet8_int8.tflite")
    samples = np.random.default_rng(0).integers(-128, 128, (2, 32, 32, 3), np.int8)
    layers = list(model.activations(samples).items())
    cl.export(model, "onnx", tmp_path / "cut.onnx", until=layers[8][0])
    name, expected = layers[5]
    cl.export(tmp_path / "cut.onnx", "c", tmp_path / "c", until=name)
    np.testing.assert_array_equal(cl.load(tmp_path / "c" / "model.onnx")(samples), expected)
    assert cl.verify(tmp_path / "c", samples).passed


def test_ops_that_are_cut_off_need_no_support(tmp_path, tool):
    tool("cc", "gcc")
    file = IntegerNet(0)
    y = file.conv(file.x)
    supported, samples = cl.load(file.finished()), file.samples()
    expected = supported.activations(samples)[layer := f"t{y}"]
    last = file.move("RELU6", [file.move("Magic", [y])])
    cl.export(file.content(), "c", tmp_path, until=layer)
    np.testing.assert_array_equal(cl.load(tmp_path / "model.onnx")(samples), expected)
    assert cl.verify(tmp_path, samples).passed
    with pytest.raises(ConvloomError, match="custom op Magic"):
        cl.export(file.content(), "onnx", tmp_path / "cut.onnx", until=f"t{last}")


def test_a_detector_loses_its_head(shared, tmp_path):
    model = cl.load(shared / "models" / "darknet" / "yolo-fastest-1.1.cfg")
    layer = next(node.name for node in model.graph.nodes if node.op.macs(node))
    cl.export(model, "onnx", tmp_path / "cut.onnx", until=layer)
    short = cl.load(tmp_path / "cut.onnx")
    assert (short.head, short.classes, short.picture) == (None, (), model.picture)


def test_a_wrong_name_gets_advice(tmp_path):
    wrong = {
        "pool": "did you mean pool1",
        3: "no layer called",
        GRAPH.inputs[0].name: "leaves nothing",
    }
    for name, message in wrong.items():
        with pytest.raises(ConvloomError, match=message):
            cl.export(FLOAT, "onnx", tmp_path / "cut.onnx", until=name)
