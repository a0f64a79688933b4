"""A memory directory as text: topics, entries, the index and the archive. This package does no I/O."""
