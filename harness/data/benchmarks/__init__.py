"""The standard datasets, in each layout that they are distributed in."""
