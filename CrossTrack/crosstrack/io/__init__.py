"""Readers and writers. Each reader validates its input and names the file in its errors."""
