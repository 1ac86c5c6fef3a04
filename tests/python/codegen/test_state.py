"""Generated code with --state, called from C."""

import onnx
import pytest
from cli_support import tempra
from generated_support import build_object, generate, run_program
from graph_support import HISTORY, parse

PROGRAM = r"""
static int64_t state[NET_MAX_STATE_BYTES / 8], branch[NET_MAX_STATE_BYTES / 8 + 1];
static char workspace[NET_MAX_WORKSPACE_BYTES];
static net_context context = {workspace, sizeof workspace, {0, 0}, 0};
static float sum, before[3];

static int feed(void *to, float first, int count) {
    const float x[] = {first, first + 1, first + 2, first + 3};
    context.dims.n = count;
    return net_run(&context, to, x, &sum, before);
}

int main(void) {
    assert(feed(state, 1, 1) == NET_ERROR_STATE);
    net_dims most = {.n = 4, .p = 101};
    assert(!net_state_bytes(&most) && net_reset(state, &most) == NET_ERROR_DIMENSION);
    most.p = 90;
    const size_t bytes = net_state_bytes(&most);
    assert(net_reset((char *)state + 4, &most) == NET_ERROR_STATE);
    memset(state, 0x7f, sizeof state);
    assert(net_reset(state, &most) == 0);
    assert(feed(state, 1, 2) == 0 && sum == 3 && before[2] == 0);
    for (int next = 3; next < 91; next += 4)
        assert(feed(state, next, 4) == 0 && sum == (next + 3) * (next + 4) / 2 &&
               before[2] == next - 1 && before[0] == next - 3);
    assert(((char *)state)[bytes] == 0x7f || bytes == sizeof state);
    memcpy(branch + 1, state, bytes);
    assert(feed(state, 0, 1) == NET_ERROR_FULL && memcmp(branch + 1, state, bytes) == 0);
    net_state_dims(branch + 1, &most);
    assert(most.p == 90 && feed(branch + 1, 0, 0) == 0 && sum == 4095 && before[2] == 90);
    return 0;
}
"""


@pytest.fixture
def folder(tmp_path):
    onnx.save(parse(HISTORY), tmp_path / "net.onnx")
    return tmp_path


@pytest.mark.parametrize("target", ["c", "native", "portable"])
def test_a_state_is_one_block_that_fills_up_and_can_be_copied(folder, target):
    bounds = "--dim", "n=..4", "--dim", "p=..100"
    generate(folder, "--state", "old_*=new_*", "--target", target, *bounds)
    build_object(folder, *["-pedantic"] * (target == "c"))
    run_program(folder, PROGRAM)


def test_commands_take_a_first_step_or_say_why_not(folder):
    state = "--state", "old_*=new_*"
    assert "median" in tempra(folder, "bench", "net.onnx", *state, "--seconds", "0.01").stdout
    refusal = tempra(folder, "bench", "net.onnx", *state, "--isolate", status=2).stderr
    assert "runs only in this process" in refusal
