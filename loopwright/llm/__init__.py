"""Agents that are driven by a language model."""
