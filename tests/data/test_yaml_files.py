import pytest

from e2e_eval.data.yaml_files import read_yaml
from e2e_eval.errors import UserError

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
ALIAS_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_usual_encodings(write, encoding):
    path = write("r.yaml", "---\r\nname: café\r\ndamping: 1e-2\r\n---\r\n", encoding)
    assert read_yaml(path) == {"name": "café", "damping": 0.01}


def test_aliases_and_merges_work(write):
    path = write("r.yaml", "a: &base {x: 1, y: 2}\nb: {<<: *base, y: 3}\n")
    assert read_yaml(path)["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: 2\na: 3\n", r"r.yaml:3: 'a' is already set on line 1"),
        ("steps:\n\t- int8\n", "r.yaml:2.*Use spaces"),
        ("skip: [*.fc2]\n", r"r.yaml:1.*starts with \* in quotes"),
        ('file: "C:\\Users"\n', "r.yaml:1.*single quotes"),
        ("a: 1\nday: 2024-13-01\n", "r.yaml:2.*quote it"),
        ("a: 1\nb: \x07\n", "r.yaml:2.*control character"),
        ("a: !!python/name:len\n", "r.yaml:1.*tag"),
        ("a: 1\n---\nb: 2\n", "2 documents"),
        ("a: &a [*a]\n", "refers to itself"),
        ("[" * 5000, "nested more than 32"),
        (ALIAS_CHAIN, "nested more than 32"),
        (LAUGHS, "expands to more than"),
        ("#" * 2_000_001, "larger than the limit"),
    ],
    ids=lambda value: value[:16],
)
def test_refusals_name_the_place_and_cause(write, content, message):
    with pytest.raises(UserError, match=message):
        read_yaml(write("r.yaml", content))


def test_a_missing_file(tmp_path):
    with pytest.raises(UserError, match=r"gone.yaml: No such file"):
        read_yaml(tmp_path / "gone.yaml")
