"""A plain and a corrected ResNet-18 on a few shifted photos."""
