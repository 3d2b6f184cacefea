"""What protocols build on."""
