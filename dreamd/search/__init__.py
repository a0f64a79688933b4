"""Tokenizes, embeds, indexes and queries the approved memory."""
