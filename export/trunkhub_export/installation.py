"""What is installed, found with neither PyTorch nor ONNX Runtime imported."""

from importlib import metadata


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def runtime_clash() -> str | None:
    """Describe the fault, if both of ONNX Runtime's distributions are installed."""
    if installed_version("onnxruntime") and installed_version("onnxruntime-gpu"):
        return (
            "onnxruntime and onnxruntime-gpu are both installed and overwrite each other's files; "
            "run 'pip uninstall onnxruntime onnxruntime-gpu', then 'pip install onnxruntime-gpu'"
        )
    return None
