"""What is installed, found with neither PyTorch nor ONNX Runtime imported."""

from importlib import metadata

WHOLE = "trunkhub"
RUNTIME = "trunkhub-runtime"

INSTALL_THE_WHOLE = (
    f"run 'pip uninstall {RUNTIME} onnxruntime', then 'pip install .' in a clone of trunkhub"
)
_SMALL_ADDITIONS = {
    "pyarrow": "Parquet, tar and packed files need the extra 'parquet'; run 'pip install pyarrow'",
    "python_calamine": "workbooks need one more library; run 'pip install python-calamine'",
}


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def is_runtime_alone() -> bool:
    return bool(installed_version(RUNTIME)) and not installed_version(WHOLE)


def explain_missing(module: str) -> str:
    """Say what to install for a module that the runtime does without."""
    library = module.partition(".")[0]
    return _SMALL_ADDITIONS.get(library) or (
        f"{RUNTIME} works only with ONNX files and galleries, and this needs {library}; check "
        "that MODEL is the path of one, such as a run's model/exports/model.onnx, or for the "
        f"whole product {INSTALL_THE_WHOLE}"
    )


def distribution_clash() -> str | None:
    """Describe the fault, if both of trunkhub's distributions are installed."""
    if installed_version(WHOLE) and installed_version(RUNTIME):
        return (
            f"{WHOLE} and {RUNTIME} are both installed and overwrite each other's files; "
            f"run 'pip uninstall {WHOLE} {RUNTIME}', then install only one of them"
        )
    return None


def runtime_clash() -> str | None:
    """Describe the fault, if both of ONNX Runtime's distributions are installed."""
    if installed_version("onnxruntime") and installed_version("onnxruntime-gpu"):
        return (
            "onnxruntime and onnxruntime-gpu are both installed and overwrite each other's files; "
            "run 'pip uninstall onnxruntime onnxruntime-gpu', then 'pip install onnxruntime-gpu'"
        )
    return None
