"""The event loop: tasks, clocks, deadlines and threads."""
