"""Help for the author of a new method: a file to start from, and checks of it."""
