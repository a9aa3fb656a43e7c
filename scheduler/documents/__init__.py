"""Text from files and objects: reading it, checking its shape, and printing it safely."""
