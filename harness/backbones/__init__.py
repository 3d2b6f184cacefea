"""One file per backbone, with its heads and downstream recipes."""
