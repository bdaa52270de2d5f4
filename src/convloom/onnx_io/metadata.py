"""What a model's file says besides its graph, as JSON under one key of ONNX's metadata.

New fields may be added at any time, since a reader skips those that it does not know. `FORMAT`
rises only if an older release would give wrong results for a newer file.
"""

import json
from dataclasses import asdict, replace
from typing import Any, get_args

import onnx

from convloom.errors import ConvloomError
from convloom.model import Fit, LayerLoss, Model, Picture
from convloom.passes.normalize import Normalization

KEY = "convloom"
FORMAT = 1


def write_metadata(model: Model, proto: onnx.ModelProto) -> None:
    record = {
        "format": FORMAT,
        "classes": model.classes,
        "held_out": model.held_out,
        "losses": list(map(asdict, model.losses)),
        "picture": asdict(model.picture),
        "normalization": model.normalization and asdict(model.normalization),
    }
    proto.metadata_props.add(key=KEY, value=json.dumps(record))


def with_metadata(model: Model, proto: onnx.ModelProto) -> Model:
    text = next((entry.value for entry in proto.metadata_props if entry.key == KEY), None)
    if text is None:
        return model
    try:
        return _described(model, json.loads(text))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ConvloomError(
            f"the '{KEY}' entry in the metadata of {model.name} is damaged; "
            "save the model again, or remove that entry"
        ) from error


def _described(model: Model, record: dict[str, Any]) -> Model:
    if record["format"] > FORMAT:
        raise ConvloomError(
            f"{model.name} is in format {record['format']}, and this release reads up to {FORMAT}; "
            "upgrade convloom"
        )
    fit, white = record["picture"]["fit"], record["picture"]["white"]
    if fit not in get_args(Fit):
        raise ValueError(fit)
    picture = Picture(fit, None if white is None else float(white))
    normalization = None
    if step := record["normalization"]:
        mean, std = (tuple(map(float, step[key])) for key in ("mean", "std"))
        normalization = Normalization(mean, std, bool(step["bgr"]))
    return replace(
        model,
        classes=tuple(map(str, record["classes"])),
        picture=picture,
        normalization=normalization,
        held_out=str(record["held_out"]),
        losses=tuple(
            LayerLoss(str(row["name"]), float(row["snr_db"]), str(row["note"]))
            for row in record.get("losses", ())
        ),
    )
