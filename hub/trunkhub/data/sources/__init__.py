"""One module for each storage format. Each turns its layout into a `Listing`."""
