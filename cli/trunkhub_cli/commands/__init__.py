"""One module for each group of commands. They import a library only when a command runs."""
