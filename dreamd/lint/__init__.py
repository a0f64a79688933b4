"""Rules that find errors in a memory, and their automatic fixes. None needs a model."""
