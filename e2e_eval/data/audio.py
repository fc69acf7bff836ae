"""Audio files and arrays -> float32 mono at a model's rate."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from e2e_eval.errors import UserError
from e2e_eval.records.sample import Sample

MAX_CLIP_SECONDS = 4 * 3600
_BLOCK_SECONDS = 300  # An hour of 48 kHz stereo is never in memory at once.


def read_audio(sample: Sample, rate: int) -> np.ndarray:
    if sample.media is None:
        raise UserError(f"The sample {sample.id} has no audio. Check --data and --task.")
    return _read_file(sample.media, rate, sample.offset, sample.seconds)


def to_mono(source: str | Path | np.ndarray, rate: int, source_rate: int | None = None) -> np.ndarray:
    """A file, or an array with channels on either axis, sampled at `source_rate` (by default `rate`)."""
    if isinstance(source, str | Path):
        return _read_file(Path(source), rate, 0.0, None)
    wave = np.asarray(source)
    if wave.ndim not in (1, 2) or wave.size == 0 or wave.dtype.kind not in "fiu":
        raise UserError(f"Audio must be numbers in one or two dimensions, not {wave.dtype} {wave.shape}.")
    if wave.dtype.kind != "f":  # PCM spans its type's range; unsigned PCM is centred on half of it.
        half = 2.0 ** (8 * wave.itemsize - 1)
        if wave.itemsize > 4:
            raise UserError(
                "Audio in 64-bit integers has no known scale. Pass floats from -1 to 1, or int16."
            )
        wave = wave / half - (wave.dtype.kind == "u")
    wave = wave.astype(np.float32, copy=False)
    if wave.ndim == 2:
        wave = wave.mean(axis=0 if wave.shape[0] < wave.shape[1] else 1)
    _check_finite(wave, "The audio")
    return wave if source_rate in (None, rate) else soxr.resample(wave, source_rate, rate)


def audio_seconds(path: Path) -> float:
    """The file's length, from its header."""
    with _opened(path) as file:
        if file.format == "FLAC" and file.frames:  # Its header still gives the full length when it is cut.
            file.seek(file.frames - 1)
        return float(file.frames / file.samplerate)


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    if not path.is_file():
        raise UserError(f"No such audio file: {path}. Check the path.")
    try:
        with soundfile.SoundFile(bytes(path) if not str(path).isprintable() else path) as file:
            yield file
    except (soundfile.SoundFileError, TypeError) as error:  # TypeError: a headerless `.raw` file.
        cause = str(getattr(error, "error_string", error)).rstrip(".")
        raise UserError(f"Cannot decode {path} ({cause}). Convert it to WAV, FLAC, MP3 or Ogg.") from error


def _read_file(path: Path, rate: int, offset: float, seconds: float | None) -> np.ndarray:
    with _opened(path) as file:
        start = min(round(offset * file.samplerate), file.frames)
        left = file.frames - start if seconds is None else round(seconds * file.samplerate)
        if left > MAX_CLIP_SECONDS * file.samplerate:
            raise UserError(f"{path} is longer than {MAX_CLIP_SECONDS // 3600} hours. Cut it into parts.")
        if start:
            file.seek(start)
        resampler = None if file.samplerate == rate else soxr.ResampleStream(file.samplerate, rate, 1)
        parts = []
        while len(block := file.read(min(left, _BLOCK_SECONDS * file.samplerate), "float32", always_2d=True)):
            left -= len(block)
            mono = block.mean(axis=1)
            parts.append(resampler.resample_chunk(mono) if resampler else mono)
    if not parts:
        raise UserError(f"{path} holds no audio. Replace the file or leave it out.")
    if resampler:
        parts.append(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
    wave = np.concatenate(parts)
    _check_finite(wave, str(path))
    return wave if len(wave) else np.zeros(1, np.float32)  # Shorter than one sample at the new rate.


def _check_finite(wave: np.ndarray, name: str) -> None:
    if not np.isfinite(wave).all():
        raise UserError(f"{name} holds values that are not finite. Export it again.")
