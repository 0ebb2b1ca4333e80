"""Hosted providers, through Pydantic AI's model layer.

`clients`, `exchange` and `history` are imported at the first request. They need Pydantic AI, which is slow to load.
"""
