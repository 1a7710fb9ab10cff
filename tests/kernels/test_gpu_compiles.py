"""The interpreter accepts programs that Triton's compiler refuses. Compiling to machine code needs no GPU."""

import os
import subprocess
import sys

import pytest

# Precision, positions, channels-last, and the layer term: ResNet-50's first and last sites, and a ViT's.
CASES = [
    ("fp16", 112 * 112, False, False),
    ("fp32", 7 * 7, False, True),
    ("bf16", 197, True, True),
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

    for precision, positions, channels_last, layered in CASES:
        tile = gpu.choose_tile(positions, channels_last)
        types = {"source": f"*{precision}", "result": f"*{precision}", "strength": "fp32"}
        types |= dict.fromkeys(("mix_stride", "channels", "positions", "quantiles"), "i32")
        constants = {"channels_last": channels_last}
        constants |= {"relu_before": not layered, "relu_after": layered, "layered": layered, "unroll": tile.unroll}
        constants |= {"tile_channels": tile.channels, "tile_positions": tile.positions}
        yield compile_for_hopper(gpu.correct_tile, types, constants, tile.warps)
        yield compile_for_hopper(gpu.match_moments_tile, types, constants, tile.warps)
        yield compile_for_hopper(gpu.fit_layer, types, constants)


def test_the_programs_compile_for_a_real_gpu(tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True, env=environment)
    assert done.stdout.split() == ["ELF"] * 3 * len(CASES), done.stderr


def test_a_few_programs_serve_every_shape():
    pytest.importorskip("triton")
    from unshift.kernels import gpu

    for program in (gpu.correct_tile, gpu.match_moments_tile, gpu.fit_layer):
        assert not {"channels", "positions", "quantiles"} & set(program.fn.__annotations__)
    assert len({gpu.choose_tile(side**2, last) for side in range(2, 600) for last in (False, True)}) <= 3


if __name__ == "__main__":
    print(*(code[1:4].decode() for code in machine_code()))
