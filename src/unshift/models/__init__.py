"""Architectures, and loading a classifier by name."""
