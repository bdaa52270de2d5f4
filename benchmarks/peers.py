"""The peers of the inference benchmarks, each with its own file and a choice of settings.

`contenders` gives every setting of every peer as a call. A benchmark counts each peer at its best.
Two peers' int8 files need programs on the PATH, and are left out without them: `ncnn2table` and
`ncnn2int8` from ncnn's release, and `onnx2tf`, which needs a virtual environment of its own.
"""

import logging
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # OpenVINO then uses its own stub, which sends nothing
os.environ["NNCF_CI"] = "1"  # and so does NNCF
# ruff: noqa: E402

import ncnn
import numpy as np
import onnx
import onnxruntime
import openvino
import pnnx
from ai_edge_litert.interpreter import Interpreter
from onnxruntime import quantization
from onnxruntime.tools.onnx_model_utils import make_input_shape_fixed

logging.disable(logging.WARNING)
PER_CHANNEL_OPSET = 13


def with_fixed_shape(proto, shape, path):
    weights = {tensor.name for tensor in proto.graph.initializer}
    name = next(x.name for x in proto.graph.input if x.name not in weights)
    make_input_shape_fixed(proto.graph, name, shape)
    onnx.save(proto, path)
    return path


def with_onnxruntime(path, x, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options)
    return partial(session.run, None, {session.get_inputs()[0].name: x})


def with_openvino(path, x, threads, precision):
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    request.set_input_tensor(openvino.Tensor(x, shared_memory=True))
    return lambda: request.infer(share_outputs=True).to_tuple()


def with_ncnn(path, x, threads):
    """ncnn has no batches, so it takes one sample after another."""
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    if net.load_param(str(path.with_suffix(".ncnn.param"))):  # a layer that it lacks
        return list
    net.load_model(str(path.with_suffix(".ncnn.bin")))
    names = sorted(net.output_names(), key=lambda name: (len(name), name))

    def one(sample):
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(sample))
        return [np.array(extractor.extract(name)[1]) for name in names]

    return lambda: [np.stack(outputs) for outputs in zip(*map(one, x), strict=True)]


def with_litert(path, x, threads):
    """It is given its own layout, channels last, and codes in place of floats."""
    run = Interpreter(str(path), num_threads=threads)
    try:
        run.allocate_tensors()
    except RuntimeError:  # an op that only TensorFlow has
        return list
    first, outputs = run.get_input_details()[0], run.get_output_details()
    x = np.moveaxis(x, 1, -1).astype(first["dtype"], order="C")

    def call():
        run.set_tensor(first["index"], x)
        run.invoke()
        return [run.get_tensor(output["index"]) for output in outputs]

    return call


def run_beside(path, *command):
    subprocess.run(command, cwd=path.parent, capture_output=True)


def ncnn_file(path, x):
    single = path.with_name("single.onnx")
    if not single.exists():
        proto = onnx.load(path)
        del proto.graph.value_info[:]
        weights = {tensor.name for tensor in proto.graph.initializer}
        for end in (*proto.graph.input, *proto.graph.output):
            if end.name not in weights and len(x) > 1:
                end.type.tensor_type.shape.dim[0].dim_value = 1
        onnx.save(proto, single)
        run_beside(path, Path(pnnx.__file__).with_name("pnnx"), single.name, "fp16=0")
    return single if single.with_suffix(".ncnn.bin").exists() else None


def ncnn_int8_file(path, x):
    out, table = path.with_name("ncnn-int8.onnx"), path.with_name("ncnn.table")
    if not table.exists() and shutil.which("ncnn2int8") and ncnn_file(path, x):
        np.save(path.with_name("sample.npy"), x[0])
        path.with_name("samples.txt").write_text("sample.npy\n")
        files = "single.ncnn.param", "single.ncnn.bin"
        shape = f"shape=[{','.join(map(str, x.shape[:0:-1]))}]"
        run_beside(path, "ncnn2table", *files, "samples.txt", table, shape, "method=aciq", "type=1")
        run_beside(path, "ncnn2int8", *files, "ncnn-int8.ncnn.param", "ncnn-int8.ncnn.bin", table)
    return out if out.with_suffix(".ncnn.bin").exists() else None


def litert_int8_file(path, x):
    """As TensorFlow's converter makes it, through onnx2tf."""
    out = path.with_name("litert") / f"{path.stem}_full_integer_quant.tflite"
    if not out.parent.exists() and shutil.which("onnx2tf"):
        out.parent.mkdir()
        # onnx2tf would download this file of trial inputs, whose values do not matter.
        trial = np.random.default_rng(0).random((20, 128, 128, 3), np.float32)
        np.save(path.with_name("calibration_image_sample_data_20x128x128x3_float32.npy"), trial)
        np.save(path.with_name("samples.npy"), np.moveaxis(x, 1, -1))
        name = onnxruntime.InferenceSession(path).get_inputs()[0].name
        calibration = "-cind", name, "samples.npy", "0", "1"
        run_beside(path, "onnx2tf", "-i", path.name, "-o", "litert", "-oiqt", *calibration)
    return out if out.exists() else None


def onnxruntime_int8_file(path, x):
    """As ONNX Runtime's own tools make it, with BatchNorm folded first."""

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{onnxruntime.InferenceSession(path).get_inputs()[0].name: x}])

        def get_next(self):
            return next(self.batches, None)

    folded, out = path.with_name("folded.onnx"), path.with_name("onnxruntime-int8.onnx")
    if not out.exists():
        proto = onnx.load(path)
        if proto.opset_import[0].version < PER_CHANNEL_OPSET:
            path = path.with_name("upgraded.onnx")
            onnx.save(onnx.version_converter.convert_version(proto, PER_CHANNEL_OPSET), path)
        quantization.quant_pre_process(path, folded, skip_symbolic_shape=True)
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            folded, out, Reader(), per_channel=True, activation_type=unsigned
        )
    return out


def openvino_int8_file(path, x):
    """As NNCF, OpenVINO's own quantiser, makes it."""
    import nncf

    if not (out := path.with_name("openvino-int8.xml")).exists():
        model, samples = openvino.Core().read_model(path), nncf.Dataset([x])
        with open(os.devnull, "w") as quiet, redirect_stdout(quiet):  # noqa: PTH123
            openvino.save_model(nncf.quantize(model, samples, subset_size=1), out)
    return out


def openvino_opens(path):
    """Tried in another process, since some files crash it."""
    script = "import sys; sys.modules['openvino_telemetry'] = None; import openvino; "
    script += (
        "openvino.Core().compile_model(sys.argv[1], 'CPU', {'INFERENCE_PRECISION_HINT': 'f32'})"
    )
    return subprocess.run([sys.executable, "-c", script, path], capture_output=True).returncode == 0


def contenders(precision, path, x, threads):
    """(peer, setting) -> a call. `path` is a float file of x's shape, in a folder of its own."""
    has_bfloat16 = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    openvino_float32 = partial(with_openvino, precision="f32")
    openvino_default = partial(with_openvino, precision="bf16" if has_bfloat16 else "f32")
    if precision == "float32":
        ways = [("ORT", with_onnxruntime, path), ("OpenVINO", openvino_float32, path)]
        ways.append(("ncnn", with_ncnn, ncnn_file(path, x)))
    elif precision == "bfloat16":
        ways = [("OpenVINO", openvino_default, path)]
    else:
        theirs, own = onnxruntime_int8_file(path, x), openvino_int8_file(path, x)
        ways = [("ORT", with_onnxruntime, theirs)]
        ways += [("OpenVINO", openvino_float32, theirs)] * openvino_opens(theirs)
        ways += [("OpenVINO", openvino_float32, own), ("OpenVINO", openvino_default, own)]
        ways += [("ncnn", with_ncnn, ncnn_int8_file(path, x))]
        ways += [("LiteRT", with_litert, litert_int8_file(path, x))]
    return {
        (peer, (way, count)): prepare(file, x, count)
        for way, (peer, prepare, file) in enumerate(ways)
        for count in threads
        if file
    }
