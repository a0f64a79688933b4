"""Markdown syntax, located by source range, so that a file is spliced and never rendered again."""
