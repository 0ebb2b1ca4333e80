"""Copying, comparing, digesting and converting users' values."""
