"""Hosted providers, through Pydantic AI's model layer.

`history`, `exchange` and `clients` import Pydantic AI, which takes seconds, so the models import them on first use.
"""
