"""The stored formats: model folders, results and their version checks."""
