"""The user-facing classes: `BaseAgent`, `Context`, and the session that runs an agent."""
