"""The agents that make up workflows."""
