"""Write the example files of the README and the tutorial into the current folder.

They are garments from the bundled sample of Fashion-MNIST (Zalando Research, MIT licence).
"""

import sys
from pathlib import Path

import numpy as np

from trunkhub import ImageSet, open_data

CLASSES = ("Bag", "Coat", "Dress", "Pullover", "Shirt")
PHOTOS_OF_A_CLASS = 60


def write(images: ImageSet, rows: np.ndarray, folder: Path) -> None:
    folder.mkdir(parents=True)
    for row in rows:
        images.image(row).save(folder / f"{row}.png")


def main() -> None:
    for name in ("photos", "sandals", "photo.jpg"):
        if Path(name).exists():
            sys.exit(f"{name} exists already, so nothing was written")
    images = open_data("bundled:sample").split("test")

    def rows_of(name: str) -> np.ndarray:
        return np.flatnonzero(images.labels == images.classes.index(name))

    for name in CLASSES:
        write(images, rows_of(name)[:PHOTOS_OF_A_CLASS], Path("photos", name))
    write(images, rows_of("Sandal")[:5], Path("sandals"))
    images.image(rows_of("Sandal")[5]).save("photo.jpg", quality=95)
    print("Wrote photos/ with five classes, sandals/ with a sixth, and photo.jpg, another sandal")


if __name__ == "__main__":
    main()
