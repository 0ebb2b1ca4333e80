"""One execution of a loop: its guards, checkpoints, progress and result."""
