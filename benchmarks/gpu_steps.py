"""Milliseconds for a training step on a GPU, in each precision, against PyTorch at its best.

    python benchmarks/gpu_steps.py [NET...] [--no-compile]

convloom's figure is a whole epoch of `cl.train` over its steps, so it includes drawing each batch.
PyTorch repeats one batch that is on the GPU already, with cuDNN's autotuning and fused Adam.
Each contender has a process of its own, since cuDNN remembers its choice of kernels.
"""

import argparse
import itertools
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from processes import measured

NETS = {"resnet8": (128, 100), "resnet18": (64, 20), "mobilenetv2": (64, 20)}  # batch, steps
PRECISIONS = ("float32", "tf32", "bfloat16")


def convloom_step(model, batch, steps, precision):
    import convloom as cl

    x = np.random.default_rng(0).integers(0, 256, (batch * steps, *model.input_shape), np.uint8)
    labels = np.arange(len(x)) % model.graph.outputs[0].type.size
    settings = {"batch_size": batch, "lr": 1e-4, "precision": precision, "device": "cuda"}
    run = cl.train(model.name, (x, labels, x[:2], labels[:2]), epochs=4, quiet=True, **settings)
    return np.median([row.seconds for row in run.history[1:]]) / steps


def pytorch_step(model, batch, steps, precision, channels_last, compiled=False):
    import torch

    import convloom as cl

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
    layout = torch.channels_last if channels_last else torch.contiguous_format
    net = cl.to_torch(model).train().to("cuda", memory_format=layout)
    optimizer = torch.optim.Adam(net.parameters(), 1e-4, fused=True)
    x = torch.randn(batch, *model.input_shape).to("cuda", memory_format=layout)
    labels = torch.arange(batch, device="cuda") % 10

    def loss():
        with torch.autocast("cuda", torch.bfloat16, precision == "bfloat16"):
            return torch.nn.functional.cross_entropy(net(x), labels)

    loss = torch.compile(loss, mode="reduce-overhead") if compiled else loss
    ends = []
    for _ in range(4):
        for _ in range(steps):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
        torch.cuda.synchronize()
        ends.append(time.perf_counter())
    return np.median(np.diff(ends)) / steps


def contend(contender, net):
    import convloom as cl

    warnings.simplefilter("ignore")
    job = cl.load(net), *NETS[net]
    if contender == "convloom":
        seconds = [convloom_step(*job, precision) for precision in PRECISIONS]
    elif contender == "eager":
        seconds = [min(pytorch_step(*job, p, last) for last in (False, True)) for p in PRECISIONS]
    else:
        seconds = [pytorch_step(*job, "bfloat16", channels_last=True, compiled=True)]
    print("".join(f"{1000 * each:10.2f}" for each in seconds).rjust(30))


def row(net, contender):
    return measured([sys.executable, __file__, net, "--as", contender]).output.splitlines()[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=list(NETS), help=", ".join(NETS))
    parser.add_argument("--as", dest="contender", help=argparse.SUPPRESS)
    parser.add_argument("--no-compile", action="store_true", help="it takes minutes to compile")
    arguments = parser.parse_args()
    if arguments.contender:
        contend(arguments.contender, *arguments.nets)
        return
    contenders = ["convloom", "eager"]
    if not arguments.no_compile:
        contenders.append("compile")
        with ThreadPoolExecutor() as pool:  # fills its cache
            list(pool.map(row, arguments.nets, itertools.repeat("compile")))
    print(" " * 24 + "".join(f"{precision:>10}" for precision in PRECISIONS))
    for net, contender in itertools.product(arguments.nets, contenders):
        print(f"{net:14}{contender:10}{row(net, contender)}", flush=True)


if __name__ == "__main__":
    main()
