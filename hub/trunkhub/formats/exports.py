"""The named strings in which an exported file, of any format, describes itself."""

import zipfile
from pathlib import Path

from trunkhub.core.errors import InputError, first_line

INFO_KEY = "trunkhub"
HEAD_KEY = "trunkhub.head"
MEANS_KEY = "trunkhub.means"
KEYS = (INFO_KEY, HEAD_KEY, MEANS_KEY)


def read_metadata(path: Path) -> dict[str, str]:
    """Read an export's metadata without running any of it."""
    if path.suffix.lower() == ".onnx":
        import onnx
        from google.protobuf.message import DecodeError

        try:
            model = onnx.load(path, format="protobuf", load_external_data=False)
        except DecodeError as error:
            raise damaged(path, "it is not an ONNX file") from error
        return {entry.key: entry.value for entry in model.metadata_props}
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/extra/")[2]: name for name in archive.namelist()}
            keys = members.keys() & set(KEYS)
            return {key: archive.read(members[key]).decode() for key in keys}
    except (zipfile.BadZipFile, UnicodeDecodeError) as error:
        raise damaged(path, first_line(error)) from error


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"cannot load the export {path}: {cause}; export the model again")
