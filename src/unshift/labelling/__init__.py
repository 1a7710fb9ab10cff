"""Labelling a few images on a page that this machine serves."""
