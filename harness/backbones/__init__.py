"""The base class of backbones, their recipes and stored weights, and one file for each network."""
