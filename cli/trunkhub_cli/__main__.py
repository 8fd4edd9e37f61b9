"""`python -m trunkhub_cli`, which is also what torchrun starts."""

from trunkhub_cli.app import main

main()
