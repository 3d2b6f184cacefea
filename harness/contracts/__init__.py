"""The base classes of backbones, methods and protocols."""
