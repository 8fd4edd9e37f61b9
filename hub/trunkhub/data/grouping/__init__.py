"""Finding the images that show one object: copies, bursts, video frames and repeated shots."""
