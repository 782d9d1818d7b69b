"""Real-time tracking. `session` is independent of the transport; `client` and `server` use OpenIGTLink."""

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 18944
STALE_AFTER_S = 0.5
STARTUP_TIMEOUT_S = 10.0
