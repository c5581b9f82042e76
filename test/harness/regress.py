"""Runs each sql/NAME.sql with pg_regress, in a database of its own on a private cluster."""

import argparse
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from harness.cluster import Cluster
from harness.installation import pg_config
from harness.system import ROOT, unwind_on_termination

RESULTS = ROOT / "results"


@dataclass(frozen=True)
class Script:
    name: str
    directory: Path  # a source tree: this one, or an earlier release's

    @property
    def expected(self) -> Path:
        return self.directory / "expected" / f"{self.name}.out"

    @property
    def result(self) -> Path:
        return self.output / "results" / f"{self.name}.out"

    @property
    def output(self) -> Path:
        return RESULTS / self.directory.name / self.name


def scripts(directory: Path = ROOT) -> list[Script]:
    return [Script(file.stem, directory) for file in sorted(directory.glob("sql/*.sql"))]


def run_script(cluster: Cluster, script: Script) -> str:
    """Returns how the output differs from the expected one; nothing if the script passes."""
    shutil.rmtree(script.output, ignore_errors=True)
    script.output.mkdir(parents=True)
    driver = Path(pg_config("pgxs")).parents[1] / "test/regress/pg_regress"
    options = [f"--bindir={pg_config('bindir')}", f"--inputdir={script.directory}", f"--outputdir={script.output}"]
    command = [str(driver), *options, "--dbname=contrib_regression", script.name]
    done = subprocess.run(
        command, env=cluster.environment, cwd=script.directory, capture_output=True, text=True, check=False
    )
    if done.returncode == 0:
        return ""
    differences = script.output / "regression.diffs"
    return (differences.read_text(errors="replace") if differences.exists() else "") or done.stdout + done.stderr


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument(
        "--accept", action="store_true", help="take the output as the expected one, and show the change"
    )
    arguments = parser.parse_args()
    chosen = [script for script in scripts() if not arguments.names or script.name in arguments.names]
    if unknown := set(arguments.names) - {script.name for script in chosen}:
        parser.error(f"no such test: {', '.join(sorted(unknown))}")

    unwind_on_termination()
    failed = 0
    for script in chosen:
        script.expected.touch()
        with Cluster() as cluster:
            differences = run_script(cluster, script)
            faults = cluster.faults()
            (script.output / "server.log").write_text(cluster.log())
        if arguments.accept and differences and not faults:
            shutil.copyfile(script.result, script.expected)
        passed = not faults and (arguments.accept or not differences)
        failed += not passed
        print("\n".join([differences, *faults]).strip())
        print(f"{script.name}: {'ok' if passed else 'FAILED'} (output and server log in {script.output})")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
