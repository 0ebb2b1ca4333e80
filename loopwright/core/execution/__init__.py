"""Calling an agent: its options, guards, branches and leaves."""
