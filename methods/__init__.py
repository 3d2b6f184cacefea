"""One file per pretraining method. The harness finds them by their file names."""
