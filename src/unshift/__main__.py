"""`python -m unshift`, which is also how torchrun starts it."""

from unshift.cli.main import main

if __name__ == "__main__":
    main()
