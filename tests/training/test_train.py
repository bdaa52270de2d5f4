import csv
import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import convloom as cl
from convloom.data import Split
from convloom.data.samples import InMemory
from convloom.quantization import quantize_graph
from convloom.training import devices, loop, memory
from convloom.training.recipe import Recipe
from convloom.training.tasks import task_of
from tests.nets import random_inputs, random_net
from tests.training.common import (
    DEVICES,
    GPUS,
    PLAIN_NET,
    RICH_NET,
    assert_same_weights,
    bars,
    run_command,
    saved,
    trained,
)


def test_the_command_trains_lenet_and_onnx_runtime_agrees(tmp_path):
    done = run_command(
        "lenet", "--data", "mnist-sample", "--epochs", 3, "--out", tmp_path, "--json"
    )
    report = json.loads(done.stdout)
    assert report["accuracy"] > 0.92
    assert "epoch 3/3  train loss" in done.stderr

    with (tmp_path / "history.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:5] == ["epoch", "train_loss", "test_loss", "test_accuracy", "seconds"]
    assert [row["epoch"] for row in rows] == ["1", "2", "3"]
    assert Image.open(tmp_path / "curves.png").size == (1000, 400)

    test = cl.load_data("mnist-sample").test
    x = test.take(slice(None)).reshape(-1, 1, 28, 28).astype(np.float32)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (logits,) = session.run(None, {session.get_inputs()[0].name: x})
    assert (logits.argmax(1) == test.labels).mean() == float(rows[-1]["test_accuracy"])
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(x)), test.labels]
    assert losses.mean() == pytest.approx(float(rows[-1]["test_loss"]), rel=1e-4)


def test_the_native_engine_never_imports_pytorch(tmp_path):
    data = saved(tmp_path / "bars.npz", bars())
    device = "cpu" if GPUS else "auto"
    script = f"import sys, convloom; convloom.train({PLAIN_NET!r}, sys.argv[1], device={device!r})"
    subprocess.run(
        [sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules", data], check=True
    )


def test_the_defaults_learn_a_small_set():
    assert cl.train(PLAIN_NET, bars(), threads=1, quiet=True).accuracy == 1


def test_steps_and_tests_need_not_fall_on_epochs(capsys):
    run = trained(steps=15, eval_every=9, quiet=False)
    assert [(row.step, row.epoch) for row in run.history] == [(9, 1.5), (15, 2.5)]
    assert "step  9/15" in capsys.readouterr().out
    assert_same_weights(run.model, trained(steps=15).model, 0)


@pytest.mark.parametrize("device", DEVICES)
def test_data_too_large_for_memory_gives_the_same_weights(monkeypatch, device):
    expected = trained(RICH_NET, shift=1, device=device).model
    monkeypatch.setattr(Split, "array", None)
    monkeypatch.setattr(loop, "_TEST_BYTES", 500)
    assert_same_weights(trained(RICH_NET, shift=1, device=device).model, expected, 0)


def test_a_single_sigmoid_learns_two_classes_and_is_saved_as_a_logit():
    x, _, _, _ = data = bars(classes=2)
    run = trained("flatten(), dense(1), sigmoid()", data, epochs=4)
    assert run.accuracy == 1
    assert run.model.classes == ("0", "1")
    assert cl.compile(run.model)(x[:2].astype(np.float32))[0, 0] < 0


@pytest.mark.parametrize("device", DEVICES)
def test_batch_norm_on_a_vector_leaves_out_a_last_batch_of_one(device):
    net = "flatten(), dense(8), batch_norm(), relu(), dense(3)"
    run = trained(net, bars(81), epochs=4, device=device)
    assert run.history[-1].step == 20
    assert run.accuracy == 1


def test_columns_in_different_units_are_normalised_each_on_its_own():
    random = np.random.default_rng(0)
    x = random.standard_normal((600, 3)) * (1e-3, 1e4, 0) + (0, 1e6, 5)
    labels = (x[:, 0] > 0).astype(int)
    assert trained("dense(2)", (x, labels), epochs=10, input_shape=(3,)).accuracy > 0.9


def test_fit_keeps_the_graph_as_it_came():
    graph = random_net(1)
    x = random_inputs(graph, 32)
    task, train = task_of(cl.load(graph)), Split(InMemory(x), np.zeros(32, np.int32))
    tuned = loop.fit(task, train, Recipe(16, lr=0.05), epochs=10, threads=1, quiet=True)
    assert [type(node.op) for node in tuned.nodes] == [type(node.op) for node in graph.nodes]
    assert (cl.compile(tuned)(x).argmax(1) == 0).all()


def test_an_earlier_run_is_replaced_only_when_asked(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    trained(out=tmp_path)
    before = (tmp_path / "model.onnx").read_bytes()
    with pytest.raises(
        cl.ConvloomError, match=r"holds an earlier run.*resume=True.*overwrite=True"
    ):
        trained(out=tmp_path, seed=1)
    (tmp_path / "checkpoint.safetensors").unlink()
    with pytest.raises(cl.ConvloomError, match=r"but no checkpoint\); use overwrite=True"):
        trained(out=tmp_path, seed=1, resume=True)
    assert (tmp_path / "model.onnx").read_bytes() == before
    trained(out=tmp_path, seed=1, overwrite=True)
    assert (tmp_path / "model.onnx").read_bytes() != before
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("device", DEVICES)
def test_divergence_names_the_rate_and_leaves_the_folder_free(tmp_path, device):
    with pytest.raises(cl.ConvloomError, match=r"diverged: the loss is .* try lr=100000.0 or less"):
        trained(out=tmp_path, optimizer="sgd", lr=1e6, device=device)
    assert not list(tmp_path.iterdir())


def test_a_net_that_learns_nothing_is_pointed_out():
    x, labels, _, _ = bars()
    assert "no better than guessing" in repr(trained(data=(x * 0, labels)))


def with_label(label):
    x, labels, *test = bars()
    return x, np.where(np.arange(len(x)) == 7, label, labels), *test


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": with_label(3)}, "sample 7 of the training set has the label 3, which is out of"),
        ({"net": "mnist1d-mlp", "data": with_label(10)}, "10 classes take labels 0 to 9"),
        ({"data": bars()[0]}, "the data has no labels"),
        ({"data": bars(classes=1)}, "only one class"),
        ({"net": "conv(3, 3)"}, "output is 3x6x6, but a classifier gives one score per class"),
        ({"net": "flatten()", "data": (np.ones((9, 3)), np.arange(9) % 3)}, "no weights to train"),
        ({"net": "dense(3)", "input_shape": (64,), "flip": True}, "move pictures and signals"),
        ({"net": "dense(4), batch_norm(), dense(3)", "batch_size": 1}, "batch_size=2 or more"),
        ({"net": "dense(100000), dense(100000), dense(3)"}, r"GB.*make that layer narrower"),
        ({"shift": 8}, "shift=8 moves samples of 1x8x8 out of sight"),
        ({"optimizer": "lion"}, "optimizer= is one of adam, adamw, sgd, not 'lion'"),
        ({"momentum": 0.9}, "momentum= is for sgd"),
        ({"lr": float("nan")}, "lr= must be at least 0 and finite, not nan"),
        ({"batch_size": 0}, "batch_size= must be at least 1"),
        ({"epochs": 0}, "epochs= must be at least 1, not 0"),
        ({"epochs": 1, "steps": 5}, "give one"),
        ({"device": "tpu"}, "device= is one of auto, cpu, cuda, mps, torch-cpu"),
        ({"precision": "half"}, "precision= is one of float32, tf32, bfloat16"),
        ({"out": __file__}, "is a file; give a folder"),
        ({"out": f"{__file__}/run"}, "cannot write in"),
    ],
)
def test_bad_input_names_its_cause(settings, message):
    with pytest.raises(cl.ConvloomError, match=message):
        trained(**settings)


def test_an_int8_model_is_sent_to_quantize():
    graph = random_net(0)
    x = random_inputs(graph, 8)
    with pytest.raises(cl.ConvloomError, match="quantize --finetune"):
        trained(quantize_graph(graph, x), (x, np.arange(8) % 2))


@pytest.mark.parametrize(
    ("limit", "message"), [(4_000, "for its weights and the optimiser"), (20_000, "batch_size=2")]
)
def test_a_run_too_big_for_memory_is_refused(monkeypatch, limit, message):
    monkeypatch.setattr(memory, "memory_limit", lambda: limit)
    with pytest.raises(cl.ConvloomError, match=message):
        trained(RICH_NET)


def test_cuda_says_what_to_install(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(cl.ConvloomError, match=r"sees no GPU.*CUDA build of PyTorch"):
        devices.resolved("cuda")
    monkeypatch.setattr("convloom.frontends.torch.installed.find_spec", lambda name: None)
    assert devices.resolved("auto") == "cpu"
    with pytest.raises(cl.ConvloomError, match=r"device='cuda' needs PyTorch.*pip install torch"):
        devices.resolved("cuda")
