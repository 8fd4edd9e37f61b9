"""Studies: declared grids of recipes and seeds, with the bundled ones."""
