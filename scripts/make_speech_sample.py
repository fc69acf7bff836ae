"""Voice `speech_sentences.txt` into the built-in speech sample.

Needs `piper-tts`, `huggingface_hub`, `scipy`, `soundfile` and `soxr`.
"""

import argparse
import csv
import functools
import hashlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from piper import PiperVoice, SynthesisConfig
from scipy.signal import fftconvolve

Audio = NDArray[np.float64]

SCRIPTS = Path(__file__).resolve().parent
SEED = 0
RATE = 16_000
# The high-quality voice is several times slower to run, so it reads less.
VOICE_SHARES = {"en_US-ljspeech-medium": 0.4, "en_US-john-medium": 0.4, "en_GB-cori-high": 0.2}
LENGTH_SCALE = (0.88, 1.15)
SILENCE_SECONDS = (0.15, 0.5)
MIN_SECONDS = 2.0
# These three set the difficulty: whisper-tiny should get about 7% of the words wrong.
SNR_DB = (14.0, 32.0)
REVERB_SECONDS = (0.15, 0.6)
DIRECT_TO_REVERB_DB = (6.0, 20.0)
# About 16 kbit/s, which keeps the sample small enough to ship in the wheel.
OPUS_COMPRESSION = 0.96


@dataclass(frozen=True)
class Clip:
    text: str
    voice: str
    length_scale: float
    mix_seed: int


def plan_clip(text: str) -> Clip:
    # Seeding by the text means that editing one sentence leaves the others' settings alone.
    rng = np.random.default_rng([SEED, *hashlib.sha256(text.encode()).digest()])
    voice = str(rng.choice(list(VOICE_SHARES), p=list(VOICE_SHARES.values())))
    return Clip(text, voice, rng.uniform(*LENGTH_SCALE), int(rng.integers(2**63)))


@functools.cache
def load_voice(name: str) -> PiperVoice:
    locale, speaker, quality = name.split("-")
    stem = f"{locale[:2]}/{locale}/{speaker}/{quality}/{name}.onnx"
    model, config = (hf_hub_download("rhasspy/piper-voices", stem + end) for end in ("", ".json"))
    # Piper draws its own noise inside the ONNX graph.
    onnxruntime.set_seed(SEED)
    return PiperVoice.load(model, config)


def speak(clip: Clip, cache: Path) -> Audio:
    """Return the clean voicing, cached because it costs far more than the mixing."""
    key = hashlib.sha256(f"{clip.voice} {clip.length_scale} {clip.text}".encode()).hexdigest()
    path = cache / f"{key[:16]}.wav"
    if not path.exists():
        voice = load_voice(clip.voice)
        rate = voice.config.sample_rate
        chunks = voice.synthesize(clip.text, SynthesisConfig(length_scale=clip.length_scale))
        pause = np.zeros(rate // 4, dtype=np.float32)
        parts = [part for chunk in chunks for part in (chunk.audio_float_array, pause)]
        audio = soxr.resample(np.concatenate(parts[:-1]), rate, RATE)
        # An interrupted run must not leave half a clip in the cache.
        partial = path.with_suffix(".partial")
        soundfile.write(partial, audio, RATE, format="WAV", subtype="FLOAT")
        partial.replace(path)
    return soundfile.read(path)[0]


def rms(audio: Audio) -> float:
    return float(np.sqrt(np.mean(audio**2)))


def gain(decibels: float) -> float:
    return 10 ** (decibels / 20)


def add_silence(audio: Audio, rng: np.random.Generator) -> Audio:
    before, after = (int(seconds * RATE) for seconds in rng.uniform(*SILENCE_SECONDS, size=2))
    return np.pad(audio, (before, max(after, int(MIN_SECONDS * RATE) - before - len(audio))))


def add_reverb(audio: Audio, rng: np.random.Generator) -> Audio:
    length = int(rng.uniform(*REVERB_SECONDS) * RATE)
    tail = rng.standard_normal(length) * np.geomspace(1, gain(-60), length)
    tail *= gain(-rng.uniform(*DIRECT_TO_REVERB_DB)) / np.linalg.norm(tail)
    return audio + fftconvolve(audio, tail)[: len(audio)]


def add_noise(audio: Audio, rng: np.random.Generator) -> Audio:
    """Add noise of a colour between white and brown."""
    frequencies = np.fft.rfftfreq(len(audio), 1 / RATE)
    # The floor keeps inaudible rumble from taking most of the noise's power.
    tilt = np.maximum(frequencies, 100) ** -rng.uniform(0, 1)
    noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(len(audio))) * tilt, len(audio))
    return audio + noise * gain(-rng.uniform(*SNR_DB)) * rms(audio) / rms(noise)


def mix(audio: Audio, seed: int) -> Audio:
    rng = np.random.default_rng(seed)
    audio = add_noise(add_reverb(add_silence(audio, rng), rng), rng)
    return audio * rng.uniform(0.3, 0.9) / np.abs(audio).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=SCRIPTS.parent / "e2e_eval/data/builtin/speech")
    parser.add_argument("--cache", type=Path, help="folder that keeps clean voicings between runs")
    parser.add_argument("--limit", type=int, help="make only the first N clips")
    args = parser.parse_args()

    sentences = (SCRIPTS / "speech_sentences.txt").read_text(encoding="utf-8").splitlines()
    if len(set(sentences)) != len(sentences) or not all(sentences):
        parser.error("speech_sentences.txt has a repeated or empty line")
    # Shuffled, so that the first N clips are a fair sample.
    clips = sorted(map(plan_clip, sentences), key=lambda clip: clip.mix_seed)[: args.limit]

    (args.out / "audio").mkdir(parents=True, exist_ok=True)
    rows = [("file_name", "transcription", "speaker_id")]
    with tempfile.TemporaryDirectory() as scratch:
        cache = args.cache or Path(scratch)
        cache.mkdir(parents=True, exist_ok=True)
        for index, clip in enumerate(clips):
            name = f"audio/{index:04d}.opus"
            audio = mix(speak(clip, cache), clip.mix_seed)
            soundfile.write(
                args.out / name, audio, RATE, format="OGG", subtype="OPUS", compression_level=OPUS_COMPRESSION
            )
            rows.append((name, clip.text, clip.voice))
            print(f"\r{index + 1}/{len(clips)}", end="", flush=True)
    print()
    with (args.out / "metadata.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
