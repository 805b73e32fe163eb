"""A polynomial along a few directions."""
