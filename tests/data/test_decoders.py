"""Audio whose header lies or is missing, and containers that only FFmpeg reads."""

import io

import numpy as np
import pytest
import soundfile

from e2e_eval.data.audio import read_audio, to_mono
from e2e_eval.data.formats import SPEECH
from e2e_eval.data.load import load_data
from e2e_eval.data.media import content_hash
from e2e_eval.errors import UserError
from e2e_eval.portable import decoders
from e2e_eval.records.base import digest
from e2e_eval.records.sample import Sample

av = pytest.importorskip("av")
RATE = 48000


class Pipe(io.BytesIO):
    """An encoder cannot go back to write the length."""

    def seekable(self):
        return False


def encode(container, codec, sink=io.BytesIO, options=None, **settings):
    """Four seconds: noise, then a tone of 300, 600 and 900 Hz."""
    second = np.arange(RATE) / RATE
    parts = [np.random.default_rng(0).uniform(-0.5, 0.5, RATE)]
    parts += [0.5 * np.sin(2 * np.pi * 300 * step * second) for step in (1, 2, 3)]
    frame = av.AudioFrame.from_ndarray(np.concatenate(parts).astype(np.float32)[None], "flt", "mono")
    frame.sample_rate, frame.pts = RATE, 0
    with av.open(file := sink(), "w", container, options=options) as output:
        stream = output.add_stream(codec, RATE, settings, layout="mono")
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def wav_of_size_zero():
    content = encode("wav", "pcm_s16le")
    at = content.index(b"data") + 4
    return content[:at] + bytes(4) + content[at + 4 :]


def wav_with_a_latin_1_tag():
    content = encode("wav", "pcm_s16le", Pipe)
    assert b"Lavf" in content
    return content.replace(b"Lavf", "Café".encode("latin-1"), 1)


FILES = {
    "tagged.wav": wav_with_a_latin_1_tag,
    "varying.mp3": lambda: encode("mp3", "libmp3lame", Pipe, flags="+qscale", global_quality="400"),
    "piped.flac": lambda: encode("flac", "flac", Pipe),
    "piped.wav": lambda: encode("wav", "pcm_s16le", Pipe),
    "unfinished.wav": wav_of_size_zero,
    "memo.m4a": lambda: encode("ipod", "aac"),
    "raw.aac": lambda: encode("adts", "aac"),
    "browser.webm": lambda: encode("webm", "libopus", Pipe),
    "misnamed.wav": lambda: encode("webm", "libopus"),
}


def pitch(wave):
    return np.abs(np.fft.rfft(wave)).argmax() * 16000 / len(wave)


@pytest.mark.parametrize("name", FILES)
def test_the_whole_stream_is_read_and_segments_fall_in_place(write, name, monkeypatch):
    monkeypatch.setattr(decoders, "_BLOCK_SECONDS", 1)
    (sample,) = load_data(str(write(name, FILES[name]())), SPEECH).samples
    wave = read_audio(sample, 16000)
    assert sample.seconds == pytest.approx(4, abs=0.07) == len(wave) / 16000
    assert pitch(wave[-8000:]) == 900
    segment = read_audio(Sample("", "", media=sample.media, offset=2.5, seconds=1), 16000)
    assert len(segment) == 16000
    assert (pitch(segment[:7200]), pitch(segment[-7200:])) == (600, 900)


@pytest.mark.parametrize(("container", "codec"), [("mp3", "libmp3lame"), ("ogg", "libopus")])
def test_files_joined_end_to_end_are_read_to_the_end(write, container, codec):
    path = write(f"a.{container}", encode(container, codec) + encode(container, codec))
    assert len(to_mono(path, 16000)) / 16000 == pytest.approx(8, abs=0.15)


@pytest.mark.parametrize(("name", "subtype"), [("a.mp3", None), ("a.ogg", "OPUS"), ("a.ogg", "VORBIS")])
def test_a_true_header_gives_the_key_and_values_that_stored_runs_have(clip, name, subtype):
    path = clip(name, 1.3, subtype=subtype)
    (sample,) = load_data(str(path), SPEECH).samples
    assert sample.key == digest(content_hash(path), 0.0, round(soundfile.info(path).duration, 3))
    np.testing.assert_allclose(read_audio(sample, 16000), soundfile.read(path)[0], atol=1e-6)


def test_channels_in_opposite_phase_do_not_cancel(tmp_path):
    tone = (0.5 * np.sin(np.arange(4000) / 5)).astype(np.float32)
    stereo = np.stack([tone, -0.9 * tone], axis=1)
    soundfile.write(tmp_path / "a.wav", stereo, 16000, "FLOAT")
    for source in (tmp_path / "a.wav", stereo, stereo.T):
        np.testing.assert_array_equal(to_mono(source, 16000), tone)


def test_a_playlist_opens_no_other_file(write, clip):
    clip("other.wav")
    with pytest.raises(UserError, match="Cannot decode"):
        to_mono(write("a.m4a", "ffconcat version 1.0\nfile other.wav\n"), 16000)


@pytest.mark.parametrize("tracks", [1, 2])
def test_further_audio_tracks_are_not_dropped_in_silence(tracks, tmp_path):
    frame = av.AudioFrame.from_ndarray(np.ones((1, RATE), np.int16), "s16", "mono")
    frame.sample_rate, frame.pts = RATE, 0
    with av.open(str(tmp_path / "a.mkv"), "w") as output:
        for stream in [output.add_stream("pcm_s16le", RATE, layout="mono") for _ in range(tracks)]:
            output.mux(stream.encode(frame) + stream.encode(None))
    (tmp_path / "a.csv").write_text("file_name,text\na.mkv,x\n")
    notes = load_data(str(tmp_path / "a.csv"), SPEECH).notes
    assert any("several audio tracks" in note for note in notes) == (tracks == 2)
