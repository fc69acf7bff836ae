"""Draw the built-in image sample: unlabelled patterns, landscapes and simple objects."""

import argparse
import colorsys
import math
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

Colour = tuple[int, int, int]
Point = tuple[float, float]

SEED = 0
COUNT = 200
# Drawn large and then shrunk, because Pillow's shapes have no anti-aliasing.
CANVAS = 448
SIDES = (128, 192)
JPEG_QUALITY = 65


def colour(rng: Generator, hue: tuple[float, float] = (0, 1)) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(rng.uniform(*hue), rng.uniform(0.15, 0.95), rng.uniform(0.3, 1))
    return int(255 * red), int(255 * green), int(255 * blue)


def point(rng: Generator, margin: float = 0) -> Point:
    return rng.uniform(margin, CANVAS - margin), rng.uniform(margin, CANVAS - margin)


def polar(centre: Point, radius: float, turns: float) -> Point:
    return centre[0] + radius * math.cos(math.tau * turns), centre[1] + radius * math.sin(math.tau * turns)


def clouds(rng: Generator, cells: int) -> Image.Image:
    """Return a smooth random blend of two colours."""
    mask = Image.fromarray(rng.integers(256, size=(cells, cells), dtype=np.uint8))
    size = (CANVAS, CANVAS)
    first, second = (Image.new("RGB", size, colour(rng)) for _ in range(2))
    return Image.composite(first, second, mask.resize(size, Image.Resampling.BICUBIC))


def landscape(draw: ImageDraw.ImageDraw, rng: Generator) -> None:
    draw.circle((rng.uniform(0, CANVAS), rng.uniform(40, 140)), rng.uniform(20, 50), fill=(255, 240, 190))
    xs = np.linspace(0, CANVAS, 40)
    for level in np.linspace(180, 380, rng.integers(2, 6)):
        ys = level + np.cumsum(rng.normal(0, rng.uniform(3, 14), len(xs)))
        ridge = [*zip(xs, ys, strict=True), (CANVAS, CANVAS), (0, CANVAS)]
        draw.polygon(ridge, fill=colour(rng, (0.1, 0.6)))


def skyline(draw: ImageDraw.ImageDraw, rng: Generator) -> None:
    for _ in range(rng.integers(3, 10)):
        left, top, width = (int(value) for value in rng.integers((-30, 60, 50), (CANVAS - 40, 320, 130)))
        draw.rectangle((left, top, left + width, CANVAS), fill=colour(rng))
        for x in range(left + 8, left + width - 14, 22):
            for y in range(top + 12, CANVAS, 32):
                draw.rectangle((x, y, x + 11, y + 17), fill="khaki" if rng.random() < 0.4 else "black")


def flowers(draw: ImageDraw.ImageDraw, rng: Generator) -> None:
    for _ in range(rng.integers(1, 6)):
        centre, radius, petals, fill = point(rng, 70), rng.uniform(50, 130), rng.integers(5, 18), colour(rng)
        draw.line((centre, (centre[0] + rng.normal(0, 30), CANVAS)), fill="darkgreen", width=8)
        turns = np.linspace(0, 1, 360)
        outline = [polar(centre, radius * abs(math.sin(math.pi * petals * t)) ** 0.5, t) for t in turns]
        draw.polygon(outline, fill=fill)
        draw.circle(centre, radius / 4, fill=colour(rng, (0.08, 0.16)))


def clock(draw: ImageDraw.ImageDraw, rng: Generator) -> None:
    centre, radius = point(rng, 180), rng.uniform(100, 180)
    draw.circle(centre, radius, fill="ivory", outline=colour(rng), width=int(rng.integers(6, 20)))
    for hour in range(12):
        draw.line([polar(centre, radius * reach, hour / 12) for reach in (0.72, 0.86)], fill="black", width=5)
    for reach in (0.45, 0.7):
        draw.line((centre, polar(centre, radius * reach, rng.random())), fill="black", width=8)


def balls(draw: ImageDraw.ImageDraw, rng: Generator) -> None:
    for _ in range(rng.integers(1, 14)):
        (x, y), radius, base = point(rng, 50), rng.uniform(25, 100), colour(rng)
        for light in np.linspace(0, 0.95, 24):
            shade = tuple(min(255, int(channel * (0.5 + light) + 120 * light**4)) for channel in base)
            shift = 0.35 * radius * light
            draw.circle((x - shift, y - shift), radius * (1 - light), fill=shade)


def tiles(draw: ImageDraw.ImageDraw, rng: Generator) -> None:
    width, height = (int(side) for side in rng.integers(35, 120, size=2))
    palette, stagger = [colour(rng) for _ in range(rng.integers(2, 5))], int(rng.integers(2)) * width // 2
    for row, y in enumerate(range(0, CANVAS, height)):
        for column, x in enumerate(range(-stagger * (row % 2), CANVAS, width)):
            draw.rectangle((x, y, x + width - 5, y + height - 5), fill=palette[(row + column) % len(palette)])


def waves(draw: ImageDraw.ImageDraw, rng: Generator) -> None:
    gap, swing, period, slope = rng.uniform((25, 0, 15, -0.8), (70, 35, 70, 0.8))
    palette, xs = [colour(rng), colour(rng)], np.linspace(-20, CANVAS + 20, 120)
    for index, level in enumerate(np.arange(-CANVAS, 2 * CANVAS, gap)):
        ys = level + slope * xs + swing * np.sin(xs / period)
        draw.line(list(zip(xs, ys, strict=True)), fill=palette[index % 2], width=int(gap / 2), joint="curve")


def web(draw: ImageDraw.ImageDraw, rng: Generator) -> None:
    centre, spokes, width = point(rng, 130), int(rng.integers(6, 18)), int(rng.integers(2, 9))
    fill, turns = colour(rng), rng.random() + np.arange(spokes + 1) / spokes
    for turn in turns:
        draw.line((centre, polar(centre, CANVAS, turn)), fill=fill, width=width)
    for radius in np.arange(20, rng.uniform(150, 350), rng.uniform(20, 50)):
        draw.line([polar(centre, radius, turn) for turn in turns], fill=fill, width=width)


def tree(draw: ImageDraw.ImageDraw, rng: Generator) -> None:
    leaves, spread = colour(rng, (0, 0.4)), rng.uniform(0.04, 0.11)

    def branch(start: Point, length: float, turns: float, depth: int) -> None:
        end = polar(start, length, turns)
        draw.line((start, end), fill=(70, 45, 25), width=2 + 2 * depth)
        if depth == 0:
            draw.circle(end, rng.uniform(4, 14), fill=leaves)
            return
        for side in (-1, 1):
            branch(end, length * rng.uniform(0.62, 0.85), turns + rng.normal(side * spread, 0.02), depth - 1)

    branch((rng.uniform(150, 300), CANVAS), rng.uniform(90, 130), -0.25, int(rng.integers(4, 8)))


def stars(draw: ImageDraw.ImageDraw, rng: Generator) -> None:
    for _ in range(rng.integers(1, 12)):
        centre, radius, corners = point(rng, 40), rng.uniform(40, 150), 2 * int(rng.integers(3, 9))
        radii, start = (radius, radius * rng.uniform(0.3, 0.9)), rng.random()
        outline = [polar(centre, radii[corner % 2], start + corner / corners) for corner in range(corners)]
        draw.polygon(outline, fill=colour(rng))


SUBJECTS = (landscape, skyline, flowers, clock, balls, tiles, waves, web, tree, stars)


def make_image(index: int) -> Image.Image:
    rng = np.random.default_rng([SEED, index])
    image = clouds(rng, cells=int(rng.integers(2, 10)))
    # Subjects take turns, so that the first N images are a fair sample.
    SUBJECTS[index % len(SUBJECTS)](ImageDraw.Draw(image), rng)
    image = Image.blend(image, clouds(rng, cells=40), rng.uniform(0, 0.2))
    image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 2)))
    width, height = (int(side) for side in rng.integers(*SIDES, size=2, endpoint=True))
    return image.resize((width, height), Image.Resampling.LANCZOS)


def main() -> None:
    default = Path(__file__).resolve().parents[1] / "e2e_eval/data/builtin/images"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=default)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for index in range(COUNT):
        make_image(index).save(args.out / f"{index:03d}.jpg", quality=JPEG_QUALITY, optimize=True)


if __name__ == "__main__":
    main()
