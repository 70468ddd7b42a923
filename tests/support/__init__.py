"""What the end-to-end tests share: the binary, source files and the judge."""
