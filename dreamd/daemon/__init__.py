"""Schedules runs, and installs itself as a service."""
