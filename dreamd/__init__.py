"""Keeps an AI agent's markdown memory true, one reviewed diff a night."""
