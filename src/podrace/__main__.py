"""`python -m podrace` runs the `podrace` command."""

from podrace.cli.main import main

if __name__ == "__main__":
    main()
