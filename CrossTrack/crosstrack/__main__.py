"""`python -m crosstrack` is the `crosstrack` command."""

from .cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
