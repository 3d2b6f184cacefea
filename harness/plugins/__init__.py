"""Finds, loads and hashes methods, backbones and protocols, built in or not."""
