"""Running a model or an exported file on images. Nothing here imports `writing`."""
