"""The base of what a user declares, and the types of its fields."""
