import sys

import pytest

from predicates.testing import fits, make_node, make_pod
from scheduler.config.user_rules import load_rules
from scheduler.errors import InputError

SIMPLE = """
from predicates import node_filter

@node_filter(want=lambda pod: pod.name, reason="no")
def {name}(wanted, node):
    return node.name == wanted
"""
IMPORT = "from predicates import Rule\n"
WANT = "    def want(self, pod, cluster): return 1\n"
FILTER = "    def filter(self, want, cluster, rows): return {}\n"


@pytest.fixture(autouse=True)
def own_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def test_a_folder_gives_its_rules_and_skips_helpers_and_tests(tmp_path):
    (tmp_path / "_base.py").write_text(f"{IMPORT}class Shared(Rule):\n{WANT}")
    (tmp_path / "one.py").write_text(SIMPLE.format(name="One"))
    (tmp_path / "two.py").write_text(f"from _base import Shared\nclass Two(Shared):\n{FILTER}")
    (tmp_path / "three.py").write_text(f"{IMPORT}class Base(Rule):\n{WANT}class Three(Base):\n{FILTER}")
    (tmp_path / "test_one.py").write_text("raise AssertionError")
    rules = load_rules([tmp_path])
    assert sorted(rules) == ["One", "Three", "Two"]
    assert fits(rules["One"], make_pod("b"), [make_node("a"), make_node("b")]) == ["b"]


def install(folder, target):
    (folder / "site_rules.py").write_text(SIMPLE.format(name="One") + SIMPLE.format(name="Two"))
    (metadata := folder / "site_rules-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: site-rules\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[berth.rules]\nsite = {target}\n")
    sys.path.append(str(folder))


@pytest.mark.parametrize(("target", "names"), [("site_rules", ["One", "Two"]), ("site_rules:Two", ["Two"])])
def test_an_entry_point_names_a_module_or_one_rule(tmp_path, target, names):
    install(tmp_path, target)
    assert sorted(load_rules([])) == names


@pytest.mark.parametrize(
    ("target", "saying"),
    [("site_rules:Absent", "failed to load: AttributeError"), ("site_rules:node_filter", "is neither a rule")],
)
def test_a_wrong_entry_point_is_named(tmp_path, target, saying):
    install(tmp_path, target)
    with pytest.raises(InputError, match=rf"entry point site \({target}\) {saying}"):
        load_rules([])


@pytest.mark.parametrize(
    ("source", "saying"),
    [
        ("\nimport no_such_library", r"mine.py:2 failed to load: ModuleNotFoundError"),
        ("raise SystemExit(0)", r"mine.py:1 failed to load: SystemExit: 0"),
        ("def broken(", r"mine.py failed to load: SyntaxError.*line 1"),
        (SIMPLE.format(name="NodeAffinity"), "another rule is already named NodeAffinity"),
        (f"{IMPORT}class Mine(Rule):\n{WANT}", "Mine has a want but no filter"),
        (f"{IMPORT}class Mine(Rule):\n{FILTER}", "Mine has no want"),
        (f"{IMPORT}class Mine(Rule):\n{WANT}{FILTER}    reads = 'nodes'", "reads must be a Change"),
    ],
)
def test_a_wrong_file_is_refused_at_start(tmp_path, source, saying):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=saying):
        load_rules([tmp_path])
