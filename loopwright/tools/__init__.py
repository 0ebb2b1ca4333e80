"""Built-in toolsets, to list in an `LlmAgent`'s `tools`."""
