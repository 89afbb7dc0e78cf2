"""Runs clang-tidy on the units that are among the files or include one, unless they passed before.

A pass is remembered in the user's cache, under a hash of all that decides it: the unit's text,
every header that it includes, its flags, the lint settings, clang-tidy itself and this script.
Paths count from the working directory, so that checkouts share their passes.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Unit:
    path: Path
    entries: list[dict[str, str]] = field(default_factory=list)  # Of compile_commands.json.
    inputs: set[Path] = field(default_factory=set)  # Empty if they are not known.


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def read_units(build: Path) -> dict[Path, Unit]:
    """Without those that the build generates."""
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["directory"], entry["file"]).resolve()
        if path.suffix == ".cc" and not path.is_relative_to(build):
            units.setdefault(path, Unit(path)).entries.append(entry)
    return units


def scan_inputs(units: dict[Path, Unit], tidy: Path, jobs: int) -> None:
    """Asks clang's own preprocessor. A unit that it fails on is left without inputs."""
    scanner = tidy.with_name("clang-scan-deps")
    if not scanner.exists():
        say(f"{scanner} is missing, so no unit is skipped")
        return
    with tempfile.NamedTemporaryFile("w", suffix=".json") as database:
        entries = [entry for unit in units.values() for entry in unit.entries]
        # clang-tidy defines this.
        as_linted = [one | {"command": one["command"] + " -D__clang_analyzer__"} for one in entries]
        json.dump(as_linted, database)
        database.flush()
        command = [str(scanner), f"-compilation-database={database.name}", f"-j={jobs}"]
        rules = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    for rule in rules.replace("\\\n", " ").splitlines():
        words = re.findall(r"(?:\\.|\S)+", rule.partition(": ")[2])
        paths = [Path(re.sub(r"\\([ #])", r"\1", word)) for word in words]
        if paths and all(path.is_absolute() for path in paths) and paths[0].resolve() in units:
            units[paths[0].resolve()].inputs.update(path.resolve() for path in paths)


def key_of(unit: Unit, tidy: Path) -> str | None:
    if not unit.inputs or not all(path.is_file() for path in unit.inputs):
        return None
    settings = filter(Path.exists, (folder / ".clang-tidy" for folder in unit.path.parents))

    def relative(text: object) -> str:
        return str(text).replace(str(Path.cwd()), "")

    files = {
        relative(path): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in (Path(__file__), *settings, *unit.inputs)
    }
    program = (str(tidy), tidy.stat().st_size, tidy.stat().st_mtime_ns)
    decisive = [program, relative(unit.entries), files]
    return hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()


def lint(unit: Unit, tidy: Path, build: Path) -> bool | None:
    """Whether it passes, or None if it has passed as it is."""
    passed = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "ropesearch-tidy")
    key = key_of(unit, tidy)
    if key and (passed / key).exists():
        return None
    say(f"clang-tidy {os.path.relpath(unit.path)}")
    # Without carets, clang does not print its count of the warnings hidden in system headers.
    options = ["--quiet", "--extra-arg=-fno-caret-diagnostics"]
    if subprocess.run([tidy, "-p", build, *options, unit.path], check=False).returncode != 0:
        return False
    if key and key == key_of(unit, tidy):  # A file may have been saved meanwhile.
        passed.mkdir(parents=True, exist_ok=True)
        (passed / key).touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    build: Path = arguments.build.resolve()
    if not (build / "compile_commands.json").exists():
        say(f"{build} has no compile_commands.json; run ./run test, or set BUILD")
        return 1
    if not (found := shutil.which("clang-tidy")):
        say("clang-tidy is not installed")
        return 1
    tidy = Path(found).resolve()

    units = read_units(build)
    files = {path.resolve() for path in arguments.files}
    sources = {path for path in files if path.suffix == ".cc"}
    headers = files - sources
    for path in sorted(sources - units.keys()):
        say(f"{os.path.relpath(path)}: skipped, since this build does not compile it")
    if sources and sources.isdisjoint(units):
        say(f"{build} compiles none of these files; is it another checkout's?")
        return 1
    if not headers:
        units = {path: unit for path, unit in units.items() if path in sources}
    scan_inputs(units, tidy, arguments.jobs)
    chosen = [unit for unit in units.values() if not unit.inputs or unit.inputs & files]

    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda unit: lint(unit, tidy, build), chosen))
    passed, failed, unchanged = (results.count(result) for result in (True, False, None))
    say(f"{passed} passed, {failed} failed, {unchanged} unchanged since they passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
