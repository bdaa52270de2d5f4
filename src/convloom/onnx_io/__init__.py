"""ONNX in and out. Foreign names, layouts and defaults stop here."""
