"""Images, labels and data sets."""
