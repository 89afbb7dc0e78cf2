"""Checks that includes point one way between folders.

usage: tools/includes.py FILE...    from the repository's root
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder may include itself and those on the lines below it. docs/architecture.md explains each.
ORDER = [
    ["cli"],
    ["search/export"],
    ["search/compare"],
    ["search/validate"],
    ["search/stages"],
    ["search/report"],
    ["search/engines"],
    ["search/results"],
    ["search/algorithms"],
    ["search/space"],
    ["search/run"],
    ["eval/bench"],
    ["eval/acceptance"],
    ["eval/tasks"],
    ["eval/pass"],
    ["eval/layers"],
    ["eval/model"],
    ["eval/data"],
    ["eval/rope", "eval/text", "eval/hub", "eval/chat"],
    ["eval/io"],
    ["kernels/devices"],
    ["kernels/cuda/nvidia"],
    ["kernels/cuda"],
    ["kernels/cpu"],
    ["kernels"],
]
LEVELS = {folder: level for level, folders in enumerate(ORDER) for folder in folders}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def folder_of(path: Path) -> str:
    return os.path.relpath(path.parent)


def find_faults(file: Path) -> Iterator[str]:
    own = folder_of(file)
    if Path(own).parts[:1] == ("tests",):
        return
    if own not in LEVELS:
        yield f"{file}: {own}/ has no place in ORDER, in tools/includes.py"
        return
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        # What is in neither place is a library's.
        ours = [path for path in (file.parent / match[1], Path(match[1])) if path.is_file()]
        other = folder_of(ours[0]) if ours else own
        if other != own and LEVELS.get(other, -1) <= LEVELS[own]:
            yield f"{file}:{number}: {own}/ may not include {other}/, which is not below it"


def main() -> int:
    if len(sys.argv) < 2:
        print(__doc__, file=sys.stderr)
        return 2
    faults = [fault for name in sys.argv[1:] for fault in find_faults(Path(name))]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
