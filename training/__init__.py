"""The recipes that make everything in repair/assets."""
