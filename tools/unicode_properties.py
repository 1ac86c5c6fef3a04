"""Usage: unicode_properties.py FOLDER

Prints src/ops/text/unicode_properties.c: the general category and the script of each code point.
FOLDER holds the Unicode Character Database, as /usr/share/unicode does with Debian's unicode-data.
"""

import itertools
import re
import sys
import textwrap
from pathlib import Path

LINE = re.compile(r"^(\w+)(?:\.\.(\w+))? *; (\w+)", re.MULTILINE)
UNASSIGNED = "Cn"


def print_table(declaration: str, cells: list[str]) -> None:
    print(f"static const {declaration}[] = {{")
    text = " ".join(f"{cell}," for cell in cells)
    print(textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    "))
    print("};")


def print_property(name: str, path: Path) -> None:
    values = [""] * (sys.maxunicode + 1)
    for first, last, value in LINE.findall(path.read_text(encoding="utf-8")):
        for point in range(int(first, 16), int(last or first, 16) + 1):
            values[point] = "" if value == UNASSIGNED else value
    names = sorted(set(values))
    runs = [
        next(points) << 8 | names.index(value)
        for value, points in itertools.groupby(range(len(values)), values.__getitem__)
    ]
    print_table(f"char *const {name}_names", [f'"{value}"' for value in names])
    print_table(f"uint32_t {name}_runs", [f"{run:#x}" for run in runs])
    print(f"const UnicodeProperty unicode_{name} = {{{name}_names, {name}_runs, {len(runs)}}};")


def main() -> None:
    folder = Path(sys.argv[1])
    version = re.findall(r"\d+\.\d+\.\d+", (folder / "Scripts.txt").read_text(encoding="utf-8"))[0]
    print(f"// Properties of Unicode {version}. Written by tools/unicode_properties.py.")
    print('#include "ops/text/regex.h"\n\n// clang-format off')
    print_property("categories", folder / "extracted" / "DerivedGeneralCategory.txt")
    print_property("scripts", folder / "Scripts.txt")
    print("// clang-format on")


if __name__ == "__main__":
    main()
