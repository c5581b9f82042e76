"""The pg_regress scripts."""

import shutil

import pytest

from harness import ROOT, regress
from harness.system import run


@pytest.mark.parametrize("script", regress.scripts(), ids=lambda script: script.name)
def test_script(script, make_cluster):
    if differences := regress.run_script(make_cluster(), script):
        pytest.fail(differences, pytrace=False)


def test_make_installcheck_passes_in_one_cluster_and_leaves_no_role(make_cluster, tmp_path):
    """As a packager runs it: under another superuser's name, and with only the settings that the README asks for."""
    cluster = make_cluster({"mdm_events.secret_directory": None, "timezone": "Asia/Kolkata"})
    cluster.admin.execute("CREATE ROLE packager SUPERUSER LOGIN")
    for name in ("sql", "expected", "scripts", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("Makefile", "mdm_events.control"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "src").mkdir()
    environment = {name: value for name, value in cluster.environment.items() if not name.startswith("MAKE")}
    try:
        output = run(["make", "installcheck"], env=environment | {"PGUSER": "packager"}, cwd=tmp_path)
    finally:
        print(*(file.read_text() for file in tmp_path.glob("regression.diffs")))
    assert f"All {2 * (len(regress.scripts()) - 1)} tests passed" in output
    roles = cluster.admin.column("SELECT rolname FROM pg_roles WHERE rolname !~ '^pg_' ORDER BY 1")
    assert roles == ["packager", "postgres"]
