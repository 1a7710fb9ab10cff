"""The interpreter accepts programs that Triton's compiler refuses. Compiling to machine code needs no GPU."""

import os
import subprocess
import sys

import pytest

# Precision, channels, positions, channels-last, and the layer term: ResNet-50's first and last sites, and a ViT's.
CASES = [
    ("fp16", 64, 112 * 112, False, False),
    ("fp32", 2048, 7 * 7, False, True),
    ("bf16", 3072, 197, True, True),
]


def compile_for_hopper(program, types, constants, warps=4):
    import triton
    from triton.backends.compiler import GPUTarget

    signature = {name: "constexpr" if name in constants else types.get(name, "*fp32") for name in program.arg_names}
    source = triton.compiler.ASTSource(
        program, signature, {key: constants[key] for key in signature.keys() & constants}
    )
    return triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": warps}).asm["cubin"]


def machine_code():
    from unshift.kernels import gpu

    for precision, channels, positions, channels_last, layered in CASES:
        tile = gpu.choose_tile(positions, channels_last)
        types = {"source": f"*{precision}", "result": f"*{precision}", "mix_stride": "i32", "strength": "fp32"}
        constants = {"channels": channels, "positions": positions, "quantiles": 64, "channels_last": channels_last}
        constants |= {"relu_before": not layered, "relu_after": layered, "layered": layered, "unroll": tile.unroll}
        constants |= {"tile_channels": tile.channels, "tile_positions": tile.positions}
        yield compile_for_hopper(gpu.correct_tile, types, constants, tile.warps)
        yield compile_for_hopper(gpu.fit_layer, types, constants)


def test_the_programs_compile_for_a_real_gpu(tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True, env=environment)
    assert done.stdout.split() == ["ELF"] * 2 * len(CASES), done.stderr


if __name__ == "__main__":
    print(*(code[1:4].decode() for code in machine_code()))
