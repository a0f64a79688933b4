"""Talks to model servers: a client for each API, model selection, prompts and validated responses."""
