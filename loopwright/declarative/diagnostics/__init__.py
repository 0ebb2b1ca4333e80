"""Errors and warnings about a workflow file."""
