"""The tables and figures of the NP-C paper, "Non-Parametric Domain Adaptation Layer"."""
