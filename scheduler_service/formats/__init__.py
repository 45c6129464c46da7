"""Translation between the outside world and the model."""
