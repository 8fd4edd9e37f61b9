"""Finding a method by the name that a recipe gives."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from trunkhub.core.errors import InputError, first_line, suggest
from trunkhub_train.methods.base import Method

METHODS = {
    "supdcl": "supdcl:SupDCL",
    "ce": "ce:CrossEntropy",
    "ls": "ce:LabelSmoothing",
    "nl": "nl:NegativeLearning",
    "cot": "complement:ComplementObjectiveTraining",
    "cce": "complement:ComplementCrossEntropy",
    "focal": "focal:Focal",
    "asl": "focal:Asymmetric",
    "cfl": "focal:CyclicalFocal",
    "maxsup": "maxsup:MaxSup",
    "ols": "ols:OnlineLabelSmoothing",
    "zipf": "zipf:Zipf",
    "uskd": "uskd:Uskd",
    "tfkd": "tfkd:TeacherFree",
    "supcon": "contrastive:SupCon",
    "simclr": "contrastive:SimClr",
    "barlow": "barlow:BarlowTwins",
    "vicreg": "vicreg:VicReg",
    "bce": "bce:BinaryCrossEntropy",
    "gcpl": "points:Gcpl",
    "rpl": "points:Rpl",
    "arpl": "points:Arpl",
    "arpl-cs": "confusing:ConfusedArpl",
    "ce-cs": "confusing:ConfusedCrossEntropy",
    "erm": "domains:Erm",
    "mmd": "domains:Mmd",
    "dann": "domains:Dann",
}


def method_class(name: str) -> type[Method]:
    """Return a bundled method, or a user's own from `FILE.py:Class` or `module:Class`."""
    target = f"{__package__}.{METHODS[name]}" if name in METHODS else name
    source, _, class_name = target.rpartition(":")
    if not source:
        remedy = suggest(name, METHODS, f"choose from {', '.join(METHODS)}, or give FILE.py:Class")
        if name.lower().startswith("cdl"):
            remedy = "CDL regularises a method: set cdl=uni or cdl=self"
        raise InputError(f"unknown method {name!r}; {remedy}")
    try:
        is_file = source.endswith(".py")
        module = _import_file(Path(source)) if is_file else importlib.import_module(source)
    except (ImportError, OSError, SyntaxError) as error:
        raise InputError(f"cannot import the method {name}: {first_line(error)}") from error
    method = getattr(module, class_name, None)
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise InputError(f"{source} has no subclass of Method named {class_name!r}")
    return method


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().resolve()
    name = f"trunkhub_method_{hash((path, path.stat().st_mtime_ns)) % 2**64:x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
