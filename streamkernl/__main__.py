"""`python -m streamkernl` is the `streamkernl` command."""

from streamkernl.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
