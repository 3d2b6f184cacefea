"""One file per evaluation protocol. The harness finds them by their file names."""
