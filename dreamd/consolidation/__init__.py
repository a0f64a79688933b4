"""Consolidation turns pending notes into decisions on the review branch. Start at pipeline.py."""
