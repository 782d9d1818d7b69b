"""Self-contained HTML reports and preview images, rendered from in-memory objects."""
