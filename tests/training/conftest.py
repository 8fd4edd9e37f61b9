import numpy as np
import pytest
import torch
from PIL import Image


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    """Toy networks gain nothing from threads, and exact comparisons need the same count."""
    threads = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def styles(clothes, tmp_path_factory):
    """The images of `clothes` in three domains, as a manifest."""
    root, lines = tmp_path_factory.mktemp("styles"), ["path,label,split,domain"]
    for index, path in enumerate(sorted(clothes.rglob("*.png"))):
        pixels = np.asarray(Image.open(path))
        domain = ("plain", "inverted", "dim")[index % 3]
        Image.fromarray((pixels, 255 - pixels, pixels // 2)[index % 3]).save(root / f"{index}.png")
        lines.append(f"{index}.png,{path.parent.name},{path.parent.parent.name},{domain}")
    (root / "styles.csv").write_text("\n".join(lines))
    return root / "styles.csv"
