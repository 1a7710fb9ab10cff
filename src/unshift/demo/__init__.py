"""The whole story on digits: a model, two shifts that break it, and the cures."""
