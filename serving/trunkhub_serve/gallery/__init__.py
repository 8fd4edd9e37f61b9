"""A gallery: a folder with one ONNX model, and an SQLite file of images and their vectors."""
