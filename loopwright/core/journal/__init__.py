"""A run's records: their addresses and kinds, and reading them back."""
