"""Build and run an exported folder, and compare every output with the int8 model's."""

from dataclasses import replace

from convloom.data import DataSource, fit, load_data
from convloom.deployment import Verification, open_folder
from convloom.errors import ConvloomError
from convloom.files import PathLike

DEFAULT_SAMPLES = 100


def verify(
    folder: PathLike, data: DataSource, samples: int = DEFAULT_SAMPLES, *, stalls: bool = False
) -> Verification:
    """Run the folder as it stands on up to `samples` test samples. See `passed` on the result.

    With `stalls`, a Verilog design's buses are held up at random.
    """
    if samples < 1:
        raise ConvloomError(f"verifying needs at least 1 sample, not {samples}")
    exported = open_folder(folder)
    deployment = exported.deployment()
    fitted = fit(load_data(data), deployment.model)
    codes = deployment.codes(fitted.test.spread(samples).take(slice(None)))
    match exported.target:
        case "c":
            from convloom.embedded import verify_c

            result = verify_c(exported, deployment, codes)
        case "stream":
            from convloom.hardware.stream import verify_stream

            result = verify_stream(exported, deployment, codes, stalls=stalls)
        case "systolic":
            from convloom.hardware.systolic import verify_systolic

            result = verify_systolic(exported, deployment, codes, stalls=stalls)
        case unknown:
            raise ConvloomError(f"cannot verify a {unknown!r} export; upgrade convloom")
    return replace(result, notes=fitted.notes + result.notes)
