"""Prints src/ops/standard/gguf_codebooks.c. It needs onnx 1.24 or later, which has the numbers."""

import importlib
import textwrap


def main() -> None:
    reference = importlib.import_module("onnx.reference.ops.op_dequantize_packed")
    print("// The codebooks that ONNX specifies for DequantizePacked.")
    print("// The ggml authors chose the numbers, and publish them under the MIT licence.")
    print("// Written by tools/gguf_codebooks.py.")
    print('#include "ops/standard/gguf.h"\n\n// clang-format off')
    for name in ("iq1s", "iq2xxs", "iq2xs", "iq2s", "iq3xxs", "iq3s"):
        grid = reference._grid(f"{name}_grid").astype(int).tolist()
        levels, width = sorted({level for row in grid for level in row}), len(grid[0])
        rows = [sum(levels.index(x) << i * 16 // width for i, x in enumerate(row)) for row in grid]
        cells = " ".join(f"{row}," for row in rows)
        print(f"static const uint16_t {name}_rows[] = {{")
        print(textwrap.fill(cells, 100, initial_indent="    ", subsequent_indent="    "))
        print("};")
        listed = ", ".join(map(str, levels))
        print(
            f"const Codebook {name}_codebook = {{{len(rows)}, {width}, {name}_rows, {{{listed}}}}};"
        )
    print("// clang-format on")


if __name__ == "__main__":
    main()
