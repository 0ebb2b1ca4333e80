"""The bases of conditions, accumulators and guards, and the `Loop` that they are shown."""
