"""Shapes, costs and receptive fields from the graph. Nothing runs, and no weight is read."""

from convloom.analysis.summary import Analysis, LayerFacts, analyse

__all__ = ["Analysis", "LayerFacts", "analyse"]
