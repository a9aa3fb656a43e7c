import codecs
import io
import os
import subprocess
import sys

import pytest

from scheduler.documents.reading import read_documents
from scheduler.documents.scalars import resolve_types
from scheduler.errors import InputError

BOMB = "a0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 8}]\n" for n in range(30))
LONG = "x" * 1_000_000
ALIAS_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(300))


@pytest.mark.parametrize("text", ["---\n# nothing\n---\na: é\n---\nb: [1]\n---\n", '{"a": "é"}\n{"b": [1]}\n'])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_encodings(write, text, newline, encoding):
    assert read_documents(write(text.replace("\n", newline).encode(encoding))) == [{"a": "é"}, {"b": [1]}]


@pytest.mark.parametrize(
    ("content", "documents"),
    [
        pytest.param("", [], id="empty"),
        pytest.param('{"a": 1}\n---\n{"a": 2}', [{"a": 1}, {"a": 2}], id="JSON between YAML separators"),
        pytest.param('{"a": b} # flow', [{"a": "b"}], id="YAML that starts as JSON does"),
        pytest.param((codecs.BOM_UTF8 + b"---\na: 1\n") * 2, [{"a": 1}] * 2, id="files joined with their marks"),
        pytest.param("[&x {a: 1, b: 2}, {b: 3, <<: *x}]", [[{"a": 1, "b": 2}, {"a": 1, "b": 3}]], id="merge"),
        pytest.param("{on: no, 010: 0.50, n: 010}", [{"on": False, "010": 0.5, "n": 8}], id="keys are text"),
        pytest.param("labels: {a: 1.10, b: yes}", [{"labels": {"a": "1.10", "b": "yes"}}], id="labels are text"),
        pytest.param("a: !!python/name:os.system x", [{"a": "x"}], id="tags run nothing"),
        pytest.param("a: !!str 1", [{"a": "1"}], id="tagged text"),
    ],
)
def test_forms(write, content, documents):
    assert resolve_types(read_documents(write(content))) == documents


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("a: 1".encode("utf-16"))))
    assert read_documents("-") == [{"a": 1}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        pytest.param("a.yaml", "a: 1\nb: 2\na: 3", "line 3, column 1: duplicate key 'a'", id="duplicate key"),
        pytest.param("a.yaml", "[" * 200_000, "nest", id="deep flow"),
        pytest.param("a.yaml", "- " * 200_000, "nested more than 200 levels", id="deep block"),
        pytest.param("a.yaml", ALIAS_CHAIN, "nested more than 200 levels", id="deep through aliases"),
        pytest.param("a.json", '{"a":' * 200_000, "nested too many levels", id="deep JSON"),
        pytest.param("a.yaml", BOMB, "aliases expand to more than", id="alias bomb"),
        pytest.param("a.yaml", f"[&a {LONG}, {'*a, ' * 3000}]", "more than .* characters", id="one long text"),
        pytest.param("a.yaml", f"[&a {LONG}, {'{*a : 1}, ' * 3000}]", "more than .* characters", id="as a key"),
        pytest.param("a.yaml", f"[&a {{k: {LONG}}}, {'{<<: *a}, ' * 3000}]", "more than .* characters", id="merged"),
        pytest.param("a.yaml", "&a [*a]", r"alias \*a names no complete value", id="cycle"),
        pytest.param("a.yaml", "a: {{ .Values.a }}", "render the template", id="template"),
        pytest.param("a.yaml", "a:\n\tb: 1", "line 2, column 1: .*not tabs", id="tab"),
        pytest.param("a.yaml", "a:\xa01\nb: 2", "no-break spaces", id="no-break space"),
        pytest.param("a.yaml", b"a: 1\nb: \xe9", "line 2: not UTF-8", id="Latin-1"),
        pytest.param("a.yaml", "a: 1\nb: \x1b[2J", "line 2: control characters", id="escape"),
        pytest.param("a.json", '{"a": 1,\n "b"', "line 2, column 5: not valid JSON", id="cut short"),
        pytest.param("a.json", '{"a": "\\ud800"}', "surrogate", id="lone surrogate"),
        pytest.param("a.json", '{"a": ' + "1" * 5000 + "}", "too many digits", id="long number"),
    ],
)
def test_refusals(write, name, content, message):
    with pytest.raises(InputError, match=f"^{name}: .*{message}"):
        read_documents(write(content, name))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_a_bad_character_is_found_on_its_own_line(write, encoding):
    """In UTF-16, one byte of U+4E0A is that of a line feed."""
    with pytest.raises(InputError, match="line 2: not UTF-"):
        read_documents(write("a: 上上上\n\ud800: 1\n".encode(encoding, "surrogatepass")))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        pytest.param("head -c 2000000000 /dev/zero", "a third of the memory", id="longer than memory"),
        pytest.param("""(echo '{"a":['; yes '{},' | head -c 16000000; echo '1]}')""", "too large", id="dense"),
    ],
)
def test_standard_input_is_refused_before_memory_ends_the_process(source, message):
    script = (
        "import psutil, resource; from scheduler.documents.reading import read_documents;"
        "cap = psutil.Process().memory_info().vms * 3 // 2 + 2**26;"
        "resource.setrlimit(resource.RLIMIT_AS, (cap, cap)); read_documents('-')"
    )
    command = f'{source} | OPENBLAS_NUM_THREADS=1 {sys.executable} -c "{script}"'
    last_line = subprocess.run(command, shell=True, capture_output=True, text=True).stderr.splitlines()[-1]
    assert "InputError: standard input: " in last_line
    assert message in last_line


def test_a_file_over_the_limit_is_not_read(write):
    os.truncate(name := write(""), 5 << 30)
    with pytest.raises(InputError, match="larger than the limit of 4 GiB"):
        read_documents(name)
