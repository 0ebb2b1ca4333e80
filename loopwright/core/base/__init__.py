"""Plain data types and errors. They import nothing else of ours."""
