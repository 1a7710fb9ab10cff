"""A Model and its task; building one by name, and reading and writing its weights."""
