"""One module for each way of keeping images. Each turns its layout into a `Listing`."""
