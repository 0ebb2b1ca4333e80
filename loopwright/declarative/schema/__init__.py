"""The types of a workflow file's keys, and its JSON Schema."""
