"""From the user's graph to one core graph of the forward pass, the gradients and the updates."""
