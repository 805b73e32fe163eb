"""A goal for users who run its points themselves."""
