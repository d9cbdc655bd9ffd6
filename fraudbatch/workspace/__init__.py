"""The folder that holds all state."""
