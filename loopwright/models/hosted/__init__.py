"""Hosted providers, through Pydantic AI's model layer.

Only `model` and `openai` are imported up front. The rest need Pydantic AI, whose import takes seconds.
"""
