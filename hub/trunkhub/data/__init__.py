"""Labelled images: sources, splits, decoding, preprocessing and augmentation."""
