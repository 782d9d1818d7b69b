from support.cached_tracker import cached_tracker  # noqa: F401
