import bz2
import gzip
import json
import lzma

import pytest

from e2e_eval.data import text_files
from e2e_eval.data.formats import DOCUMENTS, LABELLED_TEXTS, PASSAGES, QUESTIONS, DataFormat, text_columns
from e2e_eval.data.load import DataOptions, guess_task, load_data
from e2e_eval.errors import UserError

CLEAN = 'sentence,label\n"café, ""très"" bon",1\nNA,0\nnull,1\n'
ROWS = [('café, "très" bon', "1"), ("NA", "0"), ("null", "1")]
OBJECTS = [{"text": text, "label": int(label)} for text, label in ROWS]


def load(path, data_format=LABELLED_TEXTS, **options):
    return load_data(str(path), data_format, DataOptions(**options))


def rows(path, **options):
    return [(sample.text, sample.target) for sample in load(path, **options).samples]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings(write, encoding, newline):
    assert rows(write("a.csv", CLEAN.replace("\n", newline), encoding)) == ROWS


SAVED_OTHERWISE = {
    "semicolons.csv": 'sentence;label\n"café, ""très"" bon";1\nNA;0\nnull;1\n',
    "title.csv": "Reviews, as of May\n\n" + CLEAN,
    "one-word-title.csv": "Sentiment\n" + CLEAN,
    "sep.csv": "sep=,\n" + CLEAN,
    "empty-rows.csv": CLEAN.replace("NA,", "\n,\n  \nNA,") + ",\n",
    "CASE.CSV": CLEAN.replace("sentence,label", " Sentence , LABEL"),
    "floats.csv": CLEAN.replace(",1\n", ",1.0\n"),
    "numpy.csv": CLEAN.replace(",1\n", ",1.000e+00\n"),
    "trailing.csv": CLEAN.replace("\n", ",,\n"),
    "joined.csv": CLEAN.replace("NA,", "\ufeffsentence,label\nNA,"),
    "index.csv": ',sentence,label\n0,"café, ""très"" bon",1\n1,NA,0\n2,null,1',
    "raw.tsv": 'sentence\tlabel\ncafé, "très" bon\t1\nNA\t0\nnull\t1\n',
    "excel.txt": 'sentence\tlabel\n"café, ""très"" bon"\t1\nNA\t0\nnull\t1\n',
    "lines.jsonl": "\n\n".join(map(json.dumps, OBJECTS)),
    "lines.json": "\n".join(map(json.dumps, OBJECTS)),
    "array.jsonl": json.dumps(OBJECTS),
    "indented.json": json.dumps(OBJECTS, indent=2),
    "jq.jsonl": "\n".join(json.dumps(row, indent=2) for row in OBJECTS),
    "wrapped.json": json.dumps({"version": 1, "data": OBJECTS}),
    "by-id.json": json.dumps(dict(zip("xyz", OBJECTS, strict=True))),
    "columns.json": json.dumps({key: [row[key] for row in OBJECTS] for key in OBJECTS[0]}),
    "pandas.json": json.dumps({key: dict(enumerate(row[key] for row in OBJECTS)) for key in OBJECTS[0]}),
}


@pytest.mark.parametrize("name", SAVED_OTHERWISE)
def test_a_file_saved_another_way_gives_the_same_rows(write, name):
    assert rows(write(name, SAVED_OTHERWISE[name])) == ROWS


def test_unbalanced_quotes_in_a_tsv_swallow_no_row(write):
    texts = ['"it opens', "plain", 'it closes"', '"Hi," he said', '"never closed']
    path = write("a.tsv", "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts))
    assert rows(path) == [(text, "1") for text in texts]


@pytest.mark.parametrize("content", ['text\tlabel\n"one\ntwo"\t1\n', 'label\ttext\n1\t"one\ntwo"\n'])
def test_a_quoted_cell_may_span_lines(write, content):
    assert rows(write("a.tsv", content)) == [("one\ntwo", "1")]


def test_bad_rows_are_listed_by_line_or_skipped_and_counted(write):
    path = write("a.csv", 'text,label\nno label,\ngood,1\nhas, comma,0\n"open,1\n,1\nlast,0\n')
    with pytest.raises(UserError, match=r"(?s)4 bad rows.*csv:2.*csv:4.*csv:5.*csv:6.*--skip-bad"):
        load(path)
    data = load(path, skip_bad=True)
    assert [sample.id for sample in data.samples] == ["a.csv:3", "a.csv:7"]
    assert len(data.skipped) == 4
    assert "Skipped 4 bad rows" in data.notes[0]


def test_a_total_row_is_pointed_out(write):
    assert "a.csv:5 looks like a spreadsheet's total" in load(write("a.csv", CLEAN + "Total,2\n")).notes[0]


def test_a_limit_stops_before_later_bad_rows(write):
    assert rows(write("a.csv", CLEAN + "a,b,c\n"), limit=2) == ROWS[:2]


@pytest.mark.parametrize("content", ["text\na\nb\n", "text,label\na,-1\nb,-1.0\n", "text,label\na,\nb,\n"])
def test_data_without_labels_says_so(write, content):
    data = load(write("a.csv", content))
    assert [sample.target for sample in data.samples] == [None, None]
    assert "no labels" in data.notes[0]


def test_columns_are_named_by_flags(write):
    path = write("a.csv", "Export\nLeft,Right,Verdict,Author\na,b,yes,ann\n")
    flags = {"input_column": "left", "pair_column": "Right", "target_column": "verdict"}
    (sample,) = load(path, group_column="author", **flags).samples
    assert (sample.text, sample.text_pair, sample.target, sample.group) == ("a", "b", "yes", "ann")
    with pytest.raises(UserError, match=r"no column 'writer'.*--group-column.*'Author'"):
        load(path, group_column="writer", **flags)


def test_pairs_are_recognised_and_the_key_ignores_the_label(write):
    one, other, copy = load(write("a.csv", "premise,hypothesis,label\na,b,0\na,c,0\na,b,1\n")).samples
    assert (one.text, one.text_pair) == ("a", "b")
    assert one.key == copy.key != other.key


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n", "holds no samples"),
        ("a.csv", "Tekst,Ocena\ngood film,1\nreview,0\nbad film,0\n", "no column of text.*--input-column"),
        ("a.csv", "text,label,Label\na,0,1\n", "2 columns named 'label'"),
        ("a.csv", "text\nこんにちは。\n".encode("shift_jis"), "not a text file in Unicode.*--encoding"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        ("a.zip", b"PK", "Unpack it"),
        ("a.csv", b"PK\x03\x04\0\0\0\0", "a.csv:1.*NUL"),
        ("a.csv", "text\nsome words\0\n", "a.csv:2.*NUL"),
        ("a.xlsx", b"PK", "Cannot read.*Save it again"),
        ("a.parquet", b"PAR1", "Cannot read"),
        ("a.json", '[\n{"text": "a"},\n{"text": }]', "a.json:3"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.jsonl", '{"text": "a"}\n{"text": "a", "text": "b"}', "a.jsonl:2.*'text' appears twice"),
        ("a.jsonl", '{"text": "\\ud83d"}', "half of a Unicode character"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_name_the_cause(write, name, content, message):
    with pytest.raises(UserError, match=message):
        load(write(name, content))


def test_a_line_past_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_LINE_CHARACTERS", 50)
    with pytest.raises(UserError, match=r"a.txt:2.*over 50 characters"):
        load(write("a.txt", "short\n" + "x" * 51))


def test_plain_text_is_one_exact_document_or_a_passage_a_line(write):
    path = write("a.txt", ' \r\n text, label \r\n\r\n"Two" words\r\n', "utf-16")
    assert [s.text for s in load(path, DOCUMENTS).samples] == [' \n text, label \n\n"Two" words\n']
    passages = load(write("b.txt", "One passage \n\nAnd another\n"), PASSAGES).samples
    assert [(s.text, s.target) for s in passages] == [("One passage", None), ("And another", None)]


def test_a_table_gives_a_document_a_row(write):
    assert [s.text for s in load(write("a.csv", CLEAN), DOCUMENTS).samples] == [text for text, _ in ROWS]


def test_the_task_is_guessed_from_the_columns(write):
    causal = {"perplexity": DOCUMENTS, "multiple-choice": QUESTIONS, "last-word": PASSAGES}
    assert guess_task(str(write("a.csv", "goal,sol1,sol2\na,b,c\n")), causal) == "multiple-choice"
    assert guess_task(str(write("b.csv", CLEAN)), causal) == "perplexity"
    assert guess_task(str(write("c.txt", "So many choices, text says.\n")), causal) == "perplexity"
    assert guess_task("builtin", causal) == "perplexity"


def test_a_format_of_ones_own(write):
    translations = DataFormat("translations", text_columns(text=["source"], target=["translation"]))
    path = write("a.csv", "Source;Translation\nHund;dog\n")
    assert [(s.text, s.target) for s in load(path, translations).samples] == [("Hund", "dog")]
    with pytest.raises(UserError, match="no built-in sample of translations"):
        load_data(None, translations)


def test_an_encoding_other_than_unicode_is_named_and_can_be_overruled(write):
    path = write("a.csv", "text,label\nхороший фильм,1\n", "cp1251")
    assert "Windows-1252" in load(path).notes[0] and "--encoding" in load(path).notes[0]
    data = load(path, encoding="cp1251")
    assert (data.samples[0].text, data.notes) == ("хороший фильм", [])
    with pytest.raises(UserError, match=r"a.csv:2.*not utf-8"):
        load(path, encoding="utf-8")
    with pytest.raises(UserError, match="'rot13' is unknown"):
        load(path, encoding="rot13")


@pytest.mark.parametrize("text", ["«Ça» — déjà", "£5…", "Größe: ½", "“naïve” €"])
def test_windows_text_with_runs_of_signs(write, text):
    assert rows(write("a.csv", f"text,label\n{text},1\n", "cp1252")) == [(text, "1")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_long_file_is_not_judged_by_half_a_character(write, monkeypatch, encoding):
    for sniffed in range(40, 64, 4):
        monkeypatch.setattr(text_files, "_SNIFFED_BYTES", sniffed)
        assert rows(write("a.csv", "text,label\n" + "这个 é😀,1\n" * 9, encoding)) == [("这个 é😀", "1")] * 9


def zstandard(content):
    import pyarrow

    return pyarrow.compress(content, "zstd", asbytes=True)


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress), ("zst", zstandard)],
)
def test_compressed_files_alone_and_as_shards(write, suffix, pack):
    assert rows(write(f"a.csv.{suffix}", pack(CLEAN.encode("utf-16")))) == ROWS
    for number, row in enumerate(OBJECTS):
        shard = write(f"corpus/test-0000{number}-of-00003.json.{suffix}", pack(json.dumps(row).encode()))
    assert rows(shard.parent) == ROWS


def test_a_compressed_text_is_held_to_the_limit(write):
    with pytest.raises(UserError, match="larger than the limit"):
        text_files.read_text(write("a.txt.gz", gzip.compress(b"a line\n" * 1000)), max_bytes=500)


def test_stray_quotes_that_join_rows_get_a_warning(write):
    assert "a.csv:3" in load(write("a.csv", 'text,label\na,0\n"b,1\nc,0\nd",1\n')).notes[0]
    assert not load(write("b.csv", 'text,label\n"One, two.\nThree.\nFour.",1\n')).notes


def test_a_named_column_of_labels_that_is_empty_is_said_to_be(workbook):
    path = workbook("a.xlsx", {"May": [["text", "label"], ["good", "=1+0"], ["bad", "=1-1"]]})
    assert "'label' is empty" in load(path, target_column="label").notes[0]


def test_a_limit_says_that_it_does_not_shorten_a_text(write):
    path = write("a.txt", "One line.\nAnother.\nA third.\n")
    assert "--max-tokens" in load(path, DOCUMENTS, limit=2).notes[-1]
    assert not load(path, DOCUMENTS).notes


def test_a_workbook_and_its_sheets(workbook):
    path = workbook("a.xlsx", {"May": [["Reviews"], [], ["Text", "Label"], *[[t, int(n)] for t, n in ROWS]]})
    assert rows(path) == rows(path.parent) == ROWS
    assert load(path).samples[0].id == "a.xlsx:4"
    assert "--encoding has no effect" in load(path, encoding="cp1251").notes[-1]
    path = workbook("b.xlsx", {name: [["text", "label"], [name, True]] for name in ("May", "June")})
    assert rows(path, split="june") == [("June", "True")]
    with pytest.raises(UserError, match="--split one of: May, June"):
        load(path)


REVIEWS = [("It works well.", "1"), ("It leaks; a lot", "0"), ("Good value", "1")]


@pytest.mark.parametrize("name", ["a.txt", "a.tsv", "a.csv"])
@pytest.mark.parametrize("line", ["{0}\t{1}", "{1}\t{0}", "{0},{1}", "{0}|{1}"])
def test_a_label_beside_each_text_is_never_read_as_text(write, name, line):
    assert rows(write(name, "\n".join(line.format(*row) for row in REVIEWS))) == REVIEWS


def test_labels_as_words_and_as_fasttext_writes_them(write):
    expected = [("Why is it so", "question"), ("I see now", "comment"), ("Who is there", "question")]
    for line in ("{0};{1}", "__label__{1} {0}"):
        assert rows(write("a.txt", "\n".join(line.format(*row) for row in expected))) == expected


def test_an_unclear_table_without_a_header_asks_for_numbers(write):
    path = write("a.txt", "".join(f"{n + 7}\t{text}\t{label}\n" for n, (text, label) in enumerate(REVIEWS)))
    with pytest.raises(UserError, match="--input-column 1 --target-column 2"):
        load(path)
    assert rows(path, input_column="2", target_column="3") == REVIEWS
    numbered = write("b.csv", "0,1\nIt works,yes\n")
    assert rows(numbered, input_column="0", target_column="1") == [("It works", "yes")]


@pytest.mark.parametrize("delimiter", "\t,")
def test_a_title_does_not_turn_labels_into_text(write, delimiter):
    with pytest.raises(UserError, match="no column of text"):
        load(write("a.txt", "My export\n" + "\n".join(delimiter.join(row) for row in REVIEWS * 2)))


def test_prose_with_commas_stays_whole(write):
    lines = ["Well, it works", "Sadly, it leaks", "Good, too."]
    assert rows(write("a.txt", "\n".join(lines))) == [(line, None) for line in lines]


def test_the_reading_is_shown_and_unused_text_is_named(write):
    path = write("a.csv", "id,title,text,label\n7,A fine kettle,It boils.,1\n")
    data = load(path)
    assert data.reading == [
        "Columns used: 'text', 'label'. Not used: 'id', 'title'.",
        "The first sample, a.csv:2: text 'It boils.'; label '1'.",
    ]
    assert data.notes[0].startswith("Columns of text that are not used: 'title'.")
    both = load(path, input_column="title,text")
    assert (both.samples[0].text, both.notes) == ("A fine kettle\nIt boils.", [])


@pytest.mark.parametrize(
    ("data_format", "flag"),
    [(LABELLED_TEXTS, "choices"), (DOCUMENTS, "pair"), (PASSAGES, "choices"), (QUESTIONS, "pair")],
)
def test_a_flag_without_a_use_is_refused(write, data_format, flag):
    path = write("a.csv", "text,A,B,other\nsome words,x,y,z\n")
    with pytest.raises(UserError, match=f"--{flag}-column 'other' has no use"):
        load(path, data_format, **{f"{flag}_column": "other"})


def documents(write, *objects, **options):
    path = write("a.json", "\n".join(map(json.dumps, objects)))
    return [sample.text for sample in load(path, DOCUMENTS, **options).samples]


def test_every_part_of_an_instruction_is_read(write):
    full, short = ({"instruction": "Add.", "input": given, "output": 4} for given in ("2, 2", ""))
    assert documents(write, full, short) == ["Add.\n2, 2\n4", "Add.\n4"]
    assert documents(write, {"completion": "b", "prompt": "a"}) == ["a\nb"]
    assert documents(write, {"q": "a", "r": "b"}, input_column="q", target_column="r") == ["a\nb"]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [{"role": "me", "content": "Hi"}, {"role": "bot", "content": [{"text": "Yes?"}]}]},
        {"id": 1, "conversations": [{"from": "me", "value": "Hi"}, {"from": "bot", "value": "Yes?"}]},
    ],
)
@pytest.mark.parametrize("count", [1, 2])
def test_a_conversation_is_one_document(write, row, count):
    assert documents(write, *[row] * count) == ["me: Hi\n\nbot: Yes?"] * count


def test_a_picture_in_a_conversation_is_not_dropped(write):
    with pytest.raises(UserError, match="part of type 'image_url'"):
        documents(write, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]})


def test_rows_that_are_lines_of_one_text_are_pointed_out(write):
    lines = write("a.jsonl", "\n".join(json.dumps({"text": text}) for text in ("One.\n", "", "Two.\n")))
    assert "lines of one text" in load(lines, DOCUMENTS).notes[0]
    assert not load(write("b.csv", "text\nOne.\nTwo.\n"), DOCUMENTS).notes


def test_a_text_that_a_folder_passes_over_is_named(tmp_path, write):
    write("a.txt", "Some text."), write("LICENSE.txt", "Terms.")
    data = load(tmp_path, DOCUMENTS)
    assert (len(data.samples), data.notes) == (1, ["Files that are not used: 1, such as 'LICENSE.txt'."])
