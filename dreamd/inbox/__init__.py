"""Notes: how they are written, listed, parsed, scanned for secrets and stored."""
