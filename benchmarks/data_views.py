"""Time augmentation against torchvision on one core, from stored image to normalised batch.

    python benchmarks/data_views.py --photos IMAGENET_SAMPLE --small CIFAR100

Both sides use the Barlow Twins recipe for two views, and a resized crop and flip for one. They
read the same files, except that at 32 px both start from pixels in memory, as torchvision's CIFAR
does. The faster of torchvision's two interfaces is the peer. Rounds alternate; medians count.
"""

import argparse
import io
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision import transforms as v1
from torchvision.transforms import v2

from trunkhub.data import Augment, ImageSet, Views, open_data
from trunkhub.data.normalise import normalise

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BARLOW_TWINS = Augment(jitter=0.8, greyscale=0.2, blur=(1.0, 0.1), solarize=(0.0, 0.2))

Pipeline = Callable[[np.ndarray, int], torch.Tensor | list[torch.Tensor]]


def blur(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(torch.empty(()).uniform_(0.1, 2.0).item()))


def torchvision_view(api, size: int, augment: Augment, view: int) -> Callable:  # noqa: ANN001
    interpolation = api.InterpolationMode(augment.interpolation)
    steps = [api.RandomResizedCrop(size, interpolation=interpolation), api.RandomHorizontalFlip()]
    for step, chance in (
        (api.ColorJitter(0.4, 0.4, 0.2, 0.1), augment.jitter),
        (api.Grayscale(3), augment.greyscale),
        (blur, augment.blur[view]),
        (ImageOps.solarize, augment.solarize[view]),
    ):
        if chance:
            steps.append(v1.RandomApply([step], chance))
    return v1.Compose([*steps, v1.ToTensor(), v1.Normalize(MEAN, STD)])


def peer(api, images: ImageSet, size: int, augment: Augment, count: int) -> Pipeline:  # noqa: ANN001
    views = [torchvision_view(api, size, augment, view) for view in range(count)]
    kept = [np.asarray(images.image(index)) for index in range(len(images))] if size <= 64 else []

    def load(index: int) -> Image.Image:
        if kept:
            return Image.fromarray(kept[index])
        return Image.open(io.BytesIO(images.read(index))).convert("RGB")

    def run(indices: np.ndarray, epoch: int) -> list[torch.Tensor]:
        samples = [[view(image) for view in views] for image in map(load, indices)]
        return torch.utils.data.default_collate(samples)

    return run


def ours(images: ImageSet, size: int, augment: Augment, count: int) -> Pipeline:
    views = Views(images, size=size, augment=augment, count=count, seed=0)
    views(np.arange(len(images)), 0)  # fills the memory of a small-image set
    return lambda indices, epoch: normalise(
        torch.from_numpy(views(indices, epoch).pixels), MEAN, STD
    )


def compare(
    pipelines: dict[str, Pipeline], total: int, batch: int, rounds: int
) -> dict[str, float]:
    """Return each pipeline's images a second of CPU time. The first round only warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in pipelines}
    for epoch in range(rounds + 1):
        indices = np.random.default_rng(epoch).permutation(total)[:batch]
        for name, run in pipelines.items():
            start = time.process_time()
            run(indices, epoch)
            seconds[name].append(time.process_time() - start)
    return {name: len(indices) / statistics.median(each[1:]) for name, each in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", required=True, help="DATA with full-size JPEGs")
    parser.add_argument("--small", required=True, help="DATA with 32 px images")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    photos, small = (open_data(data).images for data in (arguments.photos, arguments.small))
    photos, small = (each.subset(np.arange(min(len(each), 2048))) for each in (photos, small))
    print("| Views | trunkhub, images/s | torchvision, images/s | Ratio | Target |")
    print("|---|---|---|---|---|")
    for title, images, size, augment, count, batch, target in (
        ("Two at 224 px", photos, 224, BARLOW_TWINS, 2, 100, 3.5),
        ("One at 224 px, bicubic", photos, 224, Augment(), 1, 100, 1.8),
        ("One at 224 px, bilinear", photos, 224, Augment(interpolation="bilinear"), 1, 100, 1.8),
        ("Two at 32 px", small, 32, BARLOW_TWINS, 2, 256, 8),
    ):
        setting = images, size, augment, count
        pipelines = {"ours": ours(*setting), "v1": peer(v1, *setting), "v2": peer(v2, *setting)}
        rates = compare(pipelines, len(images), batch, arguments.rounds)
        own = rates["ours"]
        best = max(rates["v1"], rates["v2"])
        print(f"| {title} | {own:,.0f} | {best:,.0f} | {own / best:.2f} | {target} |", flush=True)


if __name__ == "__main__":
    main()
