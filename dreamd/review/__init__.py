"""The review branch: its state, how a proposal is committed to it, and how a person approves or revises it."""
