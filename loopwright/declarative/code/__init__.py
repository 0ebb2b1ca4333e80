"""The Python that a workflow file names."""
