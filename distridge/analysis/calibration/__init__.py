"""The posterior of the inputs, given measurements of the outputs."""
