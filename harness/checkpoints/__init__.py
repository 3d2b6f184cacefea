"""Reads other repositories' checkpoints, and our own, as the weights of a backbone."""
