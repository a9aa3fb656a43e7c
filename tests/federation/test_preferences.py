import pytest
import yaml

from scheduler.errors import InputError
from scheduler.fleet.federation.preferences import PreferenceFiles
from tests.groups.support import preference

WEB, API = "Deployment/shop/web", "Deployment/shop/api"


def text(*documents):
    return yaml.safe_dump_all(documents)


def totals(files):
    files.refresh()
    files.refresh()
    return {key: source.preference.total for key, source in files.sources.items()}


def test_a_mounted_config_map_is_followed_through_its_links(tmp_path):
    def publish(version, content):
        (tmp_path / version).mkdir()
        (tmp_path / version / "web.yaml").write_text(content)
        (tmp_path / "..new").symlink_to(version)
        (tmp_path / "..new").replace(tmp_path / "..data")

    publish("..1", text(preference(3, None), preference(1, None, "db", targetKind="FederatedReplicaSet")))
    (tmp_path / "web.yaml").symlink_to("..data/web.yaml")
    (tmp_path / "README.md").write_text("{")
    (tmp_path / "service.yaml").write_text("kind: Service")
    files = PreferenceFiles([str(tmp_path)], ["shop"])
    assert (totals(files), files.problems) == ({WEB: 3, "ReplicaSet/shop/db": 1}, [])
    publish("..2", text(preference(4, None)))
    assert not files.refresh()  # It might be half-written.
    assert totals(files) == {WEB: 4}
    (tmp_path / "web.yaml").unlink()
    assert (totals(files), files.problems) == ({}, [])


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("spec: {", "line 2"),
        ("", "holds no ReplicaSchedulingPreference"),
        (text(preference(-1, None)), "spec.totalReplicas: must be a whole number"),
        (text(preference(5, None, targetKind="StatefulSet")), "must be Deployment or ReplicaSet, not StatefulSet"),
        (text(preference(5, None, "a/b")), "cannot hold a /"),
        ("spec: {totalReplicas: 5}", "metadata.name: is required"),
        (text(preference(5, None), preference(6, None)), "shop/web has two different preferences"),
        (text(preference(5, None) | {"kind": "ReplicaSchedulingPreferences"}), "kind: must be ReplicaScheduling"),
        (None, "No such file"),
    ],
)
def test_a_bad_file_is_reported_and_its_last_good_version_stays(tmp_path, content, complaint):
    path = tmp_path / "web.yaml"
    path.write_text(text(preference(3, None)))
    files = PreferenceFiles([str(path)], ["shop"])
    path.unlink() if content is None else path.write_text(content)
    assert totals(files) == {WEB: 3}
    assert [complaint in problem for problem in files.problems] == [True]
    path.write_text(text(preference(7, None)))
    assert (totals(files), files.problems) == ({WEB: 7}, [])


def test_one_bad_preference_holds_up_no_other_and_survives_a_restart(tmp_path):
    path = tmp_path / "all.yaml"
    path.write_text(text(preference(3, None), preference(3, None, "api")))
    files = PreferenceFiles([str(tmp_path)], ["shop"])
    path.write_text(text(preference("many", None), preference(4, None, "api")))
    assert totals(files) == {WEB: 3, API: 4}
    assert "all.yaml: web: spec.totalReplicas" in files.problems[0]
    restarted = PreferenceFiles([str(tmp_path)], ["shop"])
    restarted.fall_back_on(files.sources)
    assert totals(restarted) == {WEB: 3, API: 4}


def test_a_folder_that_vanishes_removes_nothing(tmp_path):
    (folder := tmp_path / "preferences").mkdir()
    (folder / "web.yml").write_text(text(preference(3, None)))
    files = PreferenceFiles([str(folder)], ["shop"])
    folder.rename(tmp_path / "gone")
    assert (totals(files), len(files.problems)) == ({WEB: 3}, 1)
    with pytest.raises(InputError, match="preferences: No such file"):
        PreferenceFiles([str(folder)], ["shop"])


def test_one_name_in_two_namespaces_is_two_workloads(tmp_path):
    documents = [
        {"metadata": {"name": "web", "namespace": name}, "spec": {"totalReplicas": len(name)}} for name in ("a", "bb")
    ]
    (tmp_path / "web.yaml").write_text(text(*documents))
    files = PreferenceFiles([str(tmp_path)], ["a", "bb"])
    assert totals(files) == {"Deployment/a/web": 1, "Deployment/bb/web": 2}
    (tmp_path / "any.yaml").write_text(text(preference(3, None)))
    assert totals(files) == {"Deployment/a/web": 1, "Deployment/bb/web": 2}
    assert "two different preferences" in files.problems[0]
