"""Run the GPU tests and then the GPU benchmarks, and write all that they print to one JSON file.

    python run.py [STAGE ...] [--data DATA] [--out FILE] [--standin]

A stage is stopped after 7.5 minutes, and skipped if it needs what is missing. The file is written
after each, and keeps the earlier results of stages that are not named. In a bundle, the wheels are
unpacked into a temporary folder: nothing is installed, and nothing downloaded.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

ROOT = next(folder for folder in Path(__file__).resolve().parents if (folder / "tests").is_dir())
LIMIT = 450  # seconds


class Stage(NamedTuple):
    command: str
    """Python's arguments."""
    needs: tuple[str, ...] = ()
    """Distributions, beyond those that trunkhub itself needs."""
    small: str | None = ""
    """More arguments, to make it a moment's work for the stand-in. None if that cannot run it."""
    prepare: str = ""
    """Python code to run first."""


def tests(*files: str) -> Stage:
    paths = " ".join(f"tests/{file}.py" for file in files)
    command = f"-m pytest -m gpu -q -rfEs --tb=short --show-capture=no -p no:cacheprovider {paths}"
    return Stage(command, ("pytest", "hypothesis"), "--standin")


def benchmark(arguments: str) -> str:
    return f"-m benchmarks {arguments} --json {{scratch}}/result.json"


STAGES = {
    "test-training": tests("training/test_gpu", "data/test_operations"),
    "test-chain": tests("test_gpu", "evaluation/test_sweep", "evaluation/test_sgd"),
    "test-export": tests("export/test_devices"),
    "supdcl": Stage(
        benchmark("training_supdcl {data}"),
        small="--steps 1 --rounds 1 batch_size=4 image_size=32 workers=1",
    ),
    "supdcl-compile": Stage(benchmark("training_supdcl {data} compile=true"), ("triton",), None),
    "steps": Stage(benchmark("training_steps --device cuda --rounds 30"), small=None),
    "losses": Stage(benchmark("training_losses --device cuda"), ("lightly",), None),
    "epoch": Stage(benchmark("training_epoch sample --device cuda"), ("lightly",), None),
    "onnx": Stage(
        benchmark("export_gpu {data} --model local-dir:{scratch}/net"),
        ("onnxruntime-gpu",),
        "--batch-size 2 --rounds 1",
        "import timm; from timm.models._hub import save_for_hf; "  # speed needs no trained weights
        "save_for_hf(timm.create_model({arch!r}), {scratch!r} + '/net', safe_serialization=True)",
    ),
}


def python(*arguments: str) -> dict[str, Any]:
    """Run Python in a process group of its own, which ends with it."""
    began = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        command = [sys.executable, "-u", *arguments]
        process = subprocess.Popen(
            command, cwd=ROOT, stdout=log, stderr=log, start_new_session=True
        )
        try:
            status = "failed" if process.wait(LIMIT) else "passed"
        except subprocess.TimeoutExpired:
            status = "timed out"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        seconds = round(time.monotonic() - began)
        return {"status": status, "seconds": seconds, "output": log.read().splitlines()}


def run_stage(stage: Stage, standin: bool, **places: object) -> dict[str, Any]:
    for name in stage.needs:
        if python("-c", f"import importlib.metadata as m; m.version({name!r})")["output"]:
            return {"status": "skipped", "reason": f"needs {name}"}
    if standin and stage.small is None:
        return {"status": "skipped", "reason": "needs a real GPU"}
    code = stage.prepare.format(arch="test_resnet" if standin else "resnet50", **places)
    prepared = python("-c", code)
    if prepared["status"] != "passed":
        return prepared
    command = f"{stage.command} {stage.small}" if standin else stage.command
    is_benchmark = command.startswith("-m benchmarks")
    if standin and is_benchmark:
        command = command.replace("-m", "-m tests.standin", 1)
    outcome = python(*(word.format(**places) for word in shlex.split(command)))
    if is_benchmark and any(line.startswith("MISSED: ") for line in outcome["output"]):
        outcome["status"] = "missed a target"
    return {"command": command} | outcome


def unpack_wheels(site: Path) -> None:
    for wheel in ROOT.glob("wheels/*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), os.getenv("PYTHONPATH")]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"by default all: {', '.join(STAGES)}")
    parser.add_argument("--data", help="photographs; by default the bundle's, or else `sample`")
    parser.add_argument("--out", type=Path, default=ROOT / "gpu-results.json")
    parser.add_argument("--standin", action="store_true", help="rehearse without a GPU")
    arguments = parser.parse_args()
    unknown = set(arguments.stages) - set(STAGES)
    if unknown:
        parser.error(f"no stage is called {unknown.pop()}; choose from {', '.join(STAGES)}")
    data = arguments.data or (ROOT / "data" if (ROOT / "data").is_dir() else "sample")
    data = Path(data).resolve() if Path(data).exists() else data
    out = arguments.out
    chosen = arguments.stages or list(STAGES)
    results = json.loads(out.read_text()) if out.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        unpack_wheels(Path(scratch, "site"))
        os.environ |= {"TRUNKHUB_CACHE": str(Path(scratch, "cache")), "HF_HUB_OFFLINE": "1"}
        check = "import torch; torch.cuda.is_available() or exit('PyTorch finds no GPU')"
        if not arguments.standin and (found := python("-c", check))["status"] != "passed":
            parser.error(f"{' '.join(found['output'][-1:])}; --standin rehearses without one")
        results["machine"] = python("-m", "trunkhub_cli", "doctor")["output"]
        for name in chosen:
            found = run_stage(STAGES[name], arguments.standin, data=data, scratch=scratch)
            results[name] = {"device": "stand-in" if arguments.standin else "GPU"} | found
            out.write_text(json.dumps(results, indent=1) + "\n")
            detail = found.get("reason") or f"{found['seconds']} s"
            print(f"{name}: {found['status']}, {detail}", flush=True)
    print(f"Results are in {out}")
    return any(results[name]["status"] in ("failed", "timed out") for name in chosen)


if __name__ == "__main__":
    sys.exit(main())
