import json
import re

import numpy as np
import pytest
import soundfile

from e2e_eval.data import audio
from e2e_eval.data.audio import read_audio, to_mono
from e2e_eval.data.formats import SPEECH
from e2e_eval.data.load import DataOptions, load_data
from e2e_eval.errors import UserError
from e2e_eval.portable import decoders


def load(path, **options):
    return load_data(str(path), SPEECH, DataOptions(**options))


def summary(path, **options):
    return [(s.media.name, s.target, s.group) for s in load(path, **options).samples]


def pitch(wave, rate=16000):
    return np.abs(np.fft.rfft(wave)).argmax() * rate / len(wave)


def test_a_manifest_with_windows_paths_and_an_empty_transcript(tmp_path, write, clip):
    for name in "abc":
        clip(f"audio/{name}.wav")
    write(
        "metadata.csv",
        "File Name,Transcript,Speaker\naudio\\a.wav,NA,7\nAudio/B.WAV,,7\nC:\\old\\audio\\c.wav,x,8\n",
    )
    assert summary(tmp_path) == [("a.wav", "NA", "7"), ("b.wav", "", "7"), ("c.wav", "x", "8")]
    assert load(tmp_path).samples[0].seconds == 0.25


def test_accents_are_composed_as_a_model_writes_them(write, clip):
    clip("a.wav")
    assert summary(write("list.csv", "path,text\na.wav,cafe\u0301\n")) == [("a.wav", "caf\xe9", None)]


def test_common_voice(tmp_path, write, clip):
    clip("clips/a.mp3")
    for split in ("validated", "train", "invalidated"):
        write(f"{split}.tsv", f'client_id\tpath\tsentence\tlocale\tsegment\nme\ta.mp3\t"{split}\tzh-CN\n')
    assert summary(tmp_path) == [("a.mp3", '"validated', "me")]
    assert summary(tmp_path, split="train") == [("a.mp3", '"train', "me")]
    assert load(tmp_path).language == "zh"
    with pytest.raises(UserError, match="no split 'test'"):
        load(tmp_path, split="test")


def test_lj_speech(tmp_path, write, clip):
    clip("wavs/LJ1.wav")
    write("metadata.csv", 'LJ1|"In 1455, text|"In fourteen fifty-five, text\n')
    assert summary(tmp_path) == [("LJ1.wav", '"In fourteen fifty-five, text', None)]


@pytest.mark.parametrize(
    "line",
    [
        "a1|so\xa0it is|",
        "a1\tso it is",
        "a1.wav;so it is",
        "a1|so it is|7",
        "a1.wav|ann|so it is",
        "2024,May\npath,text\na1,so it is",
    ],
)
def test_manifests_without_a_header_first(write, clip, line):
    clip("a1.wav")
    assert [sample.target for sample in load(write("list.txt", line)).samples] == ["so it is"]


def test_librispeech_reports_a_clip_without_a_line(tmp_path, write, clip):
    clip("19/2/19-2-0.flac")
    write("19/2/19-2.trans.txt", "19-2-0 HELLO THERE\n")
    assert summary(tmp_path) == [("19-2-0.flac", "HELLO THERE", "19")]
    clip("19/2/19-2-1.flac")
    with pytest.raises(UserError, match=r"19-2-1.flac: it has no line"):
        load(tmp_path)


def test_nemo_segments(tmp_path, write):
    soundfile.write(tmp_path / "a.wav", np.repeat([0.25, 0.5], 16000), 16000)
    lines = [{"audio_filepath": "a.wav", "offset": at, "duration": 1.0, "text": "x"} for at in (0, 1, 1.5)]
    data = load(write("manifest.json", "\n".join(map(json.dumps, lines))), skip_bad=True)
    first, second = data.samples
    assert (first.id, second.id) == ("a.wav", "a.wav@1")
    assert first.key != second.key
    assert read_audio(second, 16000).tolist() == [0.5] * 16000
    assert "not within the file" in data.skipped[0]


def test_kaldi(tmp_path, write, clip):
    clip("my audio/a.wav", seconds=1)
    write("data/dev/wav.scp", "rec my audio/a.wav\n")
    write("data/dev/text", "rec hello there\n")
    assert summary(tmp_path / "data/dev") == [("a.wav", "hello there", None)]
    write("data/dev/segments", "u1 rec 0 0.25\nu2 rec 0.25 -1\n")
    write("data/dev/text", "u1 hello\nu2\n")
    write("data/dev/utt2spk", "u1 ann\nu2 bo\n")
    samples = load(tmp_path / "data/dev/wav.scp").samples
    assert [(s.offset, s.seconds, s.target, s.group) for s in samples] == [
        (0, 0.25, "hello", "ann"),
        (0.25, 0.75, "", "bo"),
    ]


def test_a_kaldi_command_is_refused(tmp_path, write):
    write("wav.scp", "rec sox a.flac -t wav - |\n")
    with pytest.raises(UserError, match=r"wav.scp:1.*never run"):
        load(tmp_path, skip_bad=True)


def test_bare_clips_and_transcripts_beside_them(tmp_path, write, clip):
    clip("a.wav"), clip("b.flac"), write("._a.wav", b"resource fork")
    assert summary(tmp_path) == [("a.wav", None, None), ("b.flac", None, None)]
    write("a.TXT", "two\r\nlines\r\n", "utf-16")
    with pytest.raises(UserError, match=r"b.flac: it has no transcript"):
        load(tmp_path)
    write("b.flac.txt", "")
    assert summary(tmp_path) == [("a.wav", "two lines", None), ("b.flac", "", None)]


def test_missing_damaged_and_empty_clips_are_all_listed(write, clip):
    write("cut.flac", clip("whole.flac", seconds=3).read_bytes()[:4000])
    write("noise.wav", b"not audio"), clip("empty.wav", seconds=0)
    path = write("list.csv", "gone.wav,a\ncut.flac,b\nnoise.wav,c\nempty.wav,d\nwhole.flac,e\n")
    with pytest.raises(UserError, match=r"(?s)4 bad rows.*no such file.*cut.flac.*noise.wav.*no audio"):
        load(path)


def test_copies_share_a_key_but_not_an_id(write, clip):
    clip("a.wav", pitch=300), clip("b.wav", pitch=300)
    data = load(write("list.csv", "path,text\na.wav,x\nb.wav,y\na.wav,z\n"))
    assert [sample.id for sample in data.samples] == ["a.wav", "b.wav", "a.wav#2"]
    assert len({sample.key for sample in data.samples}) == 1
    assert "2 duplicate inputs" in data.notes[0]


def test_a_clip_past_the_limit_is_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(audio.MAX_CLIP_SECONDS + 1), 1)
    with pytest.raises(UserError, match="longer than 4 hours"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("a.wav", 8000, 1, "PCM_U8"),
        ("a.wav", 48000, 6, "PCM_24"),
        ("a.flac", 44100, 2, "PCM_16"),
        ("a.mp3", 44100, 2, None),
        ("a.ogg", 22050, 1, "VORBIS"),
        ("a.ogg", 48000, 1, "OPUS"),
    ],
)
def test_any_format_gives_the_same_tone(clip, name, rate, channels, subtype):
    (sample,) = load(clip(name, 1, rate, channels, pitch=440, subtype=subtype)).samples
    wave = read_audio(sample, 16000)
    assert (wave.dtype, wave.shape) == (np.float32, (16000,))
    assert pitch(wave) == 440
    assert wave.std() == pytest.approx(0.5 / np.sqrt(2), rel=0.05)


def test_reading_in_blocks_changes_nothing(clip, monkeypatch):
    path = clip("a.wav", 3.5, 22050, 2)
    whole = to_mono(path, 16000)
    monkeypatch.setattr(decoders, "_BLOCK_SECONDS", 1)
    np.testing.assert_allclose(to_mono(str(path), 16000), whole, atol=1e-6)


def test_arrays_are_scaled_mixed_and_resampled():
    stereo = np.tile(np.array([[16384, 0]], np.int16), (100, 1))
    assert to_mono(stereo, 16000).tolist() == to_mono(stereo.T, 16000).tolist() == [0.25] * 100
    assert to_mono(np.full(4, 128, np.uint8), 16000).tolist() == [0] * 4
    assert to_mono(np.zeros(8000), 16000, source_rate=8000).shape == (16000,)
    with pytest.raises(UserError, match="not finite"):
        to_mono(np.array([np.nan]), 16000)


@pytest.mark.parametrize(
    ("folder", "count", "language"),
    [
        ("librispeech", 25, None),
        ("ljspeech", 3, None),
        ("common-voice-de", 12, "de"),
        ("common-voice-ja", 12, "ja"),
    ],
)
def test_real_layouts(real_data, folder, count, language):
    data = load(real_data / "layouts" / folder)
    assert (len(data.samples), data.language, data.labelled) == (count, language, True)
    # An MP3's header may only estimate its length.
    assert len(read_audio(data.samples[0], 16000)) / 16000 == pytest.approx(data.samples[0].seconds, abs=0.03)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("a1|No.|ann\na2|Not at all.|bo", [("No.", "ann"), ("Not at all.", "bo")]),
        ("a1|ann|No.\na2|bo|Not at all.", [("No.", "ann"), ("Not at all.", "bo")]),
        ("a1|No.|No.\na2|All 3 left|All three left", [("No.", None), ("All three left", None)]),
    ],
)
def test_all_the_rows_tell_a_speaker_from_a_transcript(write, clip, lines, expected):
    clip("a1.wav"), clip("a2.wav")
    assert [row[1:] for row in summary(write("metadata.csv", lines))] == expected


@pytest.mark.parametrize("line", ["a1|not at all|Ann Lee", "a1|no|ann", "a1.wav,ann,not at all"])
def test_an_unclear_manifest_asks_for_flags(write, clip, line):
    clip("a1.wav")
    with pytest.raises(UserError, match="--input-column 1"):
        load(path := write("metadata.csv", line))
    (sample,) = load(path, input_column="1", target_column="2").samples
    assert sample.target == re.split("[|,]", line)[1]


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("begin_time,end_time", "0.5,1.25"),
        ("Start,Stop", "0:00.5,00:00:01.250"),
        ("start_ms,end_ms", "500,1250"),
        ("Onset (s),Duration (s)", "0.5,0.75"),
        ("onset,offset", "0.5,1.25"),
    ],
)
def test_columns_of_times(write, clip, header, times):
    clip("talk.wav", seconds=2)
    (sample,) = load(write("a.csv", f"wav,{header},text\ntalk.wav,{times},x\n")).samples
    assert (sample.offset, sample.seconds) == (0.5, 0.75)


def test_times_that_are_not_understood_are_not_passed_over(write, clip):
    clip("talk.wav", seconds=2)
    with pytest.raises(UserError, match="'start_frame' is not understood"):
        load(write("a.csv", "wav,start_frame,text\ntalk.wav,0,x\ntalk.wav,8000,y\n"))


def test_starts_without_ends_do_not_each_run_to_the_files_end(write, clip):
    clip("talk.wav", seconds=2)
    with pytest.raises(UserError, match="a start and no end"):
        load(write("a.csv", "wav,start,finish,text\ntalk.wav,0,1,x\ntalk.wav,1,2,y\n"))
    samples = load(write("b.csv", "wav,start,end,text\ntalk.wav,0,0.5,x\ntalk.wav,0.5,,y\n")).samples
    assert [sample.seconds for sample in samples] == [0.5, 1.5]


def test_a_column_of_channels_is_said_not_to_be_followed(write, clip):
    clip("call.wav", channels=2)
    assert "'channel' is not followed" in load(write("a.csv", "wav,channel,text\ncall.wav,1,x\n")).notes[0]


def test_clips_that_are_cut_already_keep_their_recordings_times(write, clip):
    clip("a.wav", seconds=2)
    (sample,) = load(write("a.csv", "wav,begin_time,end_time,text\na.wav,61,63,x\n")).samples
    assert (sample.offset, sample.seconds) == (0, 2)


def test_no_clip_or_transcript_is_dropped_in_silence(tmp_path, write, clip):
    for name, text in {"desktop": "", "license": "my licence", "readme": ""}.items():
        clip(f"{name}.wav"), write(f"{name}.txt", text)
    write("lost.txt", "no clip has this")
    data = load(tmp_path)
    assert [sample.target for sample in data.samples] == ["", "my licence", ""]
    assert "'lost.txt'" in data.notes[0]
    assert "2 of 3 transcripts are empty" in data.notes[1]
