"""The only code that runs git, gh or glab. It uses no GitPython objects, which fail on SHA-256 and reftable."""
