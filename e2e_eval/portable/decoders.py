"""An audio file's length and samples, by its stream and not by its header.

FFmpeg walks every file's packets. Where they bear out the header, libsndfile decodes: it seeks to the sample,
and stored runs know their clips by its lengths and values. FFmpeg decodes every other file.
"""

import functools
import importlib.util
import itertools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import soundfile

from .errors import UserError
from .media import InMemory, Media

ROUNDING_SECONDS = 0.1  # Manifests round their times, and MP3 decoders differ by a frame or two.
_BLOCK_SECONDS = 300  # An hour of 48 kHz stereo is never in memory at once.
_WARM_UP_SECONDS = 1.0  # A codec's first frames after a seek are not exact.
_UNSTATED_FRAMES = 2**62
_TAGS = (b"ID3", b"TAG")  # Between MP3 files that were joined. They are no audio, and no damage.
_SAMPLE_BYTES = {"PCM_U8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4}

Block = tuple[np.ndarray, int]  # float32 [time, channels], and its rate.


def audio_seconds(path: Media) -> float:
    if (seconds := _header_seconds_if_true(path)) is not None:
        return seconds
    with _ffmpeg(path) as (container, stream):
        return float(sum(frame.samples / frame.sample_rate for frame in _frames(container, stream)))


def audio_tracks(path: Media) -> int:
    """Only the first is ever read."""
    if _header_seconds_if_true(path) is not None:
        return 1
    with _ffmpeg(path) as (container, _):
        return len(container.streams.audio)


def blocks(path: Media, offset: float, seconds: float | None) -> Iterator[Block]:
    decode = _ffmpeg_blocks if _header_seconds_if_true(path) is None else _libsndfile_blocks
    return decode(path, offset, seconds)


def _header_seconds_if_true(path: Media) -> float | None:
    if isinstance(path, InMemory):
        return _check_header.__wrapped__(path, ())
    if not path.is_file():
        raise UserError(f"No such audio file: {path}. Check the path.")
    status = path.stat()
    return _check_header(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@functools.lru_cache(maxsize=65_536)
def _check_header(path: Media, version: tuple[int, ...]) -> float | None:
    try:
        file = _sound_file(path)
    except (soundfile.SoundFileError, TypeError):  # TypeError: a headerless `.raw` file.
        return None
    with file, _explaining_libsndfile(path):
        if file.frames >= _UNSTATED_FRAMES:
            return None
        if file.format == "FLAC" and file.frames:  # This fails if the file is cut short.
            file.seek(file.frames - 1)
        stated = float(file.frames / file.samplerate)
        is_plain = _is_plain(file, path)
    if importlib.util.find_spec("av") is None:
        if not is_plain:
            warnings.warn("Audio lengths are not checked against the stream: `pip install av`.", stacklevel=1)
        return stated
    try:
        with _ffmpeg(path) as (container, stream):
            found = _ticks(container.demux(stream)) * stream.time_base
    except UserError:  # A format that only libsndfile knows.
        return stated
    return stated if abs(found - stated) <= ROUNDING_SECONDS else None


def _is_plain(file: soundfile.SoundFile, path: Media) -> bool:
    """FLAC, or a WAV with no room for more than its header states. These need no FFmpeg to check them."""
    if file.format not in ("WAV", "WAVEX") or file.subtype not in _SAMPLE_BYTES:
        return file.format == "FLAC"
    with path.open("rb") as opened:
        spare = opened.seek(0, 2) / (_SAMPLE_BYTES[file.subtype] * file.channels) - file.frames
    return spare <= ROUNDING_SECONDS * file.samplerate


def _ticks(packets: Iterator[Any]) -> int:
    """Where the last packet ends. A sum of durations would not do: FFmpeg only estimates Vorbis's."""
    earlier = end = previous = 0
    for packet in packets:
        if packet.pts is None or (packet.duration or 0) >= 2**31:  # A negative one arrives unsigned.
            continue
        if packet.pts < previous // 2:  # Ogg files that were joined each start their clock anew.
            earlier, end = earlier + end, 0
        previous, end = packet.pts, max(end, packet.pts + (packet.duration or 0))
    return earlier + end


def _frames(container: Any, stream: Any) -> Iterator[Any]:
    for packet in container.demux(stream):
        try:
            yield from packet.decode()
        except ValueError:
            if not any(tag in bytes(packet) for tag in _TAGS):
                raise


def _sound_file(path: Media) -> soundfile.SoundFile:
    if isinstance(path, InMemory):
        return soundfile.SoundFile(path.open("rb"))
    return soundfile.SoundFile(path if str(path).isprintable() else bytes(path))


@contextmanager
def _explaining_libsndfile(path: Media) -> Iterator[None]:
    try:
        yield
    except soundfile.SoundFileError as error:
        raise _undecodable(path, getattr(error, "error_string", error)) from error


def _libsndfile_blocks(path: Media, offset: float, seconds: float | None) -> Iterator[Block]:
    with _explaining_libsndfile(path), _sound_file(path) as file:
        start = min(round(offset * file.samplerate), file.frames)
        left = file.frames - start if seconds is None else round(seconds * file.samplerate)
        if start:
            file.seek(start)
        while len(block := file.read(min(left, _BLOCK_SECONDS * file.samplerate), "float32", always_2d=True)):
            left -= len(block)
            yield block, file.samplerate


@contextmanager
def _ffmpeg(path: Media) -> Iterator[tuple[Any, Any]]:
    try:
        import av
    except ImportError as error:
        raise UserError(f"Reading {path} needs PyAV. Install it with `pip install av`.") from error
    try:
        # With no protocol allowed, a playlist that is named like a clip opens nothing else.
        options = {"protocol_whitelist": "none"}
        # Before version 19, PyAV refuses a file whose tags are not UTF-8. Since then it has no such option.
        tags: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
        with path.open("rb") as file, av.open(file, "r", options=options, **tags) as box:
            if not box.streams.audio:
                raise _undecodable(path, "it has no audio stream")
            yield box, box.streams.audio[0]
    except (av.FFmpegError, OSError, ValueError) as error:
        raise _undecodable(path, getattr(error, "strerror", None) or error) from error


def _ffmpeg_blocks(path: Media, offset: float, seconds: float | None) -> Iterator[Block]:
    with _ffmpeg(path) as (container, stream):
        frames = _frames(container, stream)
        if (first := next(frames, None)) is None:
            return
        rate, origin = first.sample_rate, first.time
        if offset > _WARM_UP_SECONDS and origin is not None:
            container.seek(int((origin + offset - _WARM_UP_SECONDS) / stream.time_base), stream=stream)
            frames = _frames(container, stream)
            if (first := next(frames, None)) is None:
                return
            offset -= first.time - origin
        start, position, held = max(0, round(offset * rate)), 0, []
        stop = _UNSTATED_FRAMES if seconds is None else start + round(seconds * rate)
        flush_at = start + _BLOCK_SECONDS * rate
        for piece in _as_floats(itertools.chain([first], frames), rate, first.layout.name):
            if position + len(piece) > start:
                held.append(piece[max(0, start - position) : stop - position])
            if (position := position + len(piece)) >= stop:
                break
            if position >= flush_at:
                yield np.concatenate(held), rate
                held, flush_at = [], position + _BLOCK_SECONDS * rate
        if held:
            yield np.concatenate(held), rate


def _as_floats(frames: Iterator[Any], rate: int, layout: str) -> Iterator[np.ndarray]:
    import av

    # Files that were joined may change their rate or channels on the way.
    for _, run in itertools.groupby(frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)):
        converter = av.AudioResampler("flt", layout, rate)
        for frame in itertools.chain(run, [None]):
            for converted in converter.resample(frame):
                yield converted.to_ndarray().reshape(converted.samples, -1)


def _undecodable(path: Media, cause: object) -> UserError:
    return UserError(f"Cannot decode {path} ({str(cause).rstrip('.')}). Export it again, as WAV or FLAC.")
