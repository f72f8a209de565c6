"""Ten models with attention, interactions and graphs, and a training step for them in each system."""
