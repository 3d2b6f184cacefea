"""Layers that backbones and methods are built from. All are channels-last: (..., points, channels)."""
