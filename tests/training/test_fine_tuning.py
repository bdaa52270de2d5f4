from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from torch import nn

import convloom as cl
from convloom.graph.ops.elementwise import Div
from tests.training.common import DEVICES, RICH_NET, assert_same_weights, bars, trained, values


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    path = tmp_path_factory.mktemp("pretrained") / "model.onnx"
    trained(RICH_NET).model.save(path)
    return path


def named(data, *classes):
    return replace(cl.load_data(data), classes=classes, named_classes=True)


def divisions(model):
    return sum(isinstance(node.op, Div) for node in model.graph.nodes)


def test_training_goes_on_from_the_weights_with_no_second_normalisation(pretrained):
    x, labels, x_test, test_labels = bars()
    run = trained(pretrained, (x // 2, labels, x_test // 2, test_labels), lr=0, freeze=-1)
    assert_same_weights(run.model, cl.load(pretrained), 0)
    assert divisions(run.model) == 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("freeze", [2, -1, "conv2"])
def test_a_new_head_trains_over_frozen_layers_and_statistics(pretrained, freeze, device):
    run = trained(pretrained, named(bars(classes=2), "a", "b"), freeze=freeze, device=device)
    *body, weight, _ = values(run.model)
    for ours, before in zip(body, values(cl.load(pretrained))[:-2], strict=True):
        np.testing.assert_array_equal(ours, before)
    assert weight.shape == (2, 36)
    assert run.model.classes == ("a", "b")
    assert run.accuracy > 0.9


def test_known_classes_keep_their_outputs_whatever_their_order():
    model = trained(data=named(bars(), "c", "b", "a"), epochs=4).model
    run = trained(model, named(bars(classes=2), "c", "b"), lr=0)
    assert run.model.classes == ("c", "b", "a")
    assert run.accuracy == 1
    assert trained(model, named(bars(classes=2), "b", "c"), lr=0).accuracy == 0


def test_a_preset_takes_the_number_of_classes_and_a_layer_list_keeps_its_own():
    assert trained("mnist1d-mlp").model.graph.outputs[0].shape == (3,)
    assert trained("dense(5)").model.graph.outputs[0].shape == (5,)


def test_a_pytorch_net_is_normalised_unless_it_does_that_itself():
    plain = nn.Sequential(nn.Flatten(), nn.Linear(64, 3))
    first = trained(plain).model
    assert first.normalization
    assert divisions(trained(cl.to_torch(first)).model) == 1


def test_a_channels_last_keras_model_keeps_its_layout_and_softmax(shared, tmp_path):
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (20, 32, 32, 3), np.uint8)
    labels = np.arange(20) % 10
    source = shared / "models" / "tiny_resnet8_keras.onnx"
    run = trained(source, (x, labels, x, labels), tmp_path, freeze=-1, flip=True, shift=2)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (scores,) = session.run(None, {session.get_inputs()[0].name: x.astype(np.float32)})
    assert run.model.normalization is None
    loss = -np.log(scores[np.arange(20), labels]).mean()
    assert loss == pytest.approx(run.history[-1].test_loss, rel=1e-3)


@pytest.mark.parametrize(
    ("freeze", "message"),
    [
        (3, "leaves no layer to train; the net has 3 conv and dense layers"),
        (-3, "leaves every layer to train"),
        ("stem", "no layer named 'stem'; `convloom explain` lists"),
    ],
)
def test_a_freeze_that_cannot_be_is_refused(pretrained, freeze, message):
    with pytest.raises(cl.ConvloomError, match=message):
        trained(pretrained, freeze=freeze)
