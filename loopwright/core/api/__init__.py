"""The user-facing classes: `BaseAgent`, `Context`, and the runner that runs an agent."""
