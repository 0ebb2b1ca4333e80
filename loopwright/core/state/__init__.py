"""The run's state."""
