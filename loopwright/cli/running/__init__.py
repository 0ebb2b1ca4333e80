"""What the commands that run a workflow share."""
