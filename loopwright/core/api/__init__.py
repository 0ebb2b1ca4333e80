"""What users hold: `BaseAgent`, `Context`, and the session that runs an agent."""
