"""Running a function step in a worker process, for `FunctionAgent(process=True)`."""
