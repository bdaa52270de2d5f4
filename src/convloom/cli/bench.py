"""`convloom bench`"""

from typing import Annotated

import typer

from convloom.cli.options import InputOption, JsonOption, ModelArgument, ThreadsOption, show


def bench(
    model: ModelArgument,
    batch_size: Annotated[int, typer.Option(min=1, help="Samples in each call.")] = 1,
    threads: ThreadsOption = None,
    input_shape: InputOption = None,
    as_json: JsonOption = False,
) -> None:
    """Time each layer and the whole model, against this CPU's peak."""
    from convloom.api import benchmarking

    show(benchmarking.bench(model, batch_size, threads, input_shape=input_shape), as_json)
