"""Small neural networks, trained on values and gradients."""
