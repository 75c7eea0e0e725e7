"""What a script finds under `wb.simulate(cuda=True)`, which is the block that `workbench check` opens."""

import copy
import importlib
import io
import math
import threading

import numpy as np
import pytest
import torch

import workbench as wb

pytestmark = pytest.mark.filterwarnings("ignore:Warning only once")
ADD = "__global__ void add(float* y, const float* x, int n) { if (threadIdx.x < n) y[threadIdx.x] += x[threadIdx.x]; }"


@pytest.fixture
def gpu():
    with wb.simulate(cuda=True):
        yield torch.device("cuda", 0)


def test_leaving_the_block_puts_torch_back():
    def seen():
        return torch.cuda.is_available(), torch.Generator, torch.compile, threading.Thread.start, type(torch.cuda)

    before = seen()
    with wb.simulate("sm_80", cuda=True):
        x = torch.ones(2, device="cuda")
        assert torch.cuda.get_device_capability() == (8, 0) and torch.cuda.is_available() and torch.version.cuda
        assert torch.cuda.get_device_properties(x.device).shared_memory_per_block_optin == 163 << 10
        torch.set_default_device("meta")
    torch.set_default_device(None)
    assert seen() == before and not x.is_cuda and not torch._C._len_torch_function_stack()


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.cuda(),
        lambda x: x.cuda(0, non_blocking=True),
        lambda x: x.to("cuda"),
        lambda x: x.to(0),
        lambda x: x.to(torch.device(0)),
        lambda x: x.type(torch.cuda.FloatTensor),
        lambda x: torch.cuda.FloatTensor(x.tolist()),
        lambda x: x.to(device=torch.device("cuda:0"), dtype=torch.float32),
        lambda x: x.to(torch.zeros(1, device="cuda")),
        lambda x: x.type_as(torch.zeros(1, device="cuda")),
        lambda x: x.pin_memory().to("cuda", torch.float32, non_blocking=True),
        lambda x: torch.as_tensor(x, device="cuda"),
        lambda x: torch.as_tensor(x.numpy(), device="cuda"),
        lambda x: torch.empty_like(x, device="cuda").copy_(x),
    ],
)
def test_a_move_between_the_sides_copies(gpu, move):
    host = torch.arange(4.0)
    moved = move(host)
    moved += 1
    back = moved.cpu()
    back += 1
    assert (moved.device, moved.is_cuda, moved.is_cpu, moved.get_device()) == (gpu, True, False, 0)
    assert not (host.is_cuda or back.is_cuda) and moved.cuda() is moved and moved.to("cuda") is moved
    assert [x.tolist()[0] for x in (host, moved, back)] == [0, 1, 2]


def test_a_result_is_where_its_operands_are(gpu):
    def results(x):
        return [x * 2, x[1:], x.half(), x.new_zeros(2), torch.cat([x, x]), *x.max(0), copy.deepcopy(x), x.sum()]

    x, host = torch.ones(4, device="cuda"), torch.from_numpy(np.ones(4, np.float32))
    assert all(each.is_cuda for each in results(x)) and not any(each.is_cuda for each in results(host))
    assert not host.copy_(x).is_cuda and x.to("meta").is_meta
    with torch.device("cuda"):
        assert torch.ones(1).is_cuda and not torch.ones(1, device="cpu").is_cuda
    torch.save(x, saved := io.BytesIO())
    assert torch.load(io.BytesIO(saved.getvalue()), map_location="cuda").is_cuda
    with pytest.raises(RuntimeError, match="one GPU"):
        x.to("cuda:1")


def test_backward_passes_threads_and_custom_operators_find_the_gpu_too(gpu):
    class Doubled(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda")
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        @torch.amp.custom_bwd(device_type="cuda")
        def backward(ctx, gradient):
            assert gradient.is_cuda and torch.is_autocast_enabled()
            return gradient * torch.full((), 2.0, device="cuda")

    def train():
        with torch.autocast("cuda"):
            made.append(Doubled.apply(model(torch.ones(1, 4, device="cuda"))))
        made[0].sum().backward()

    model, made = torch.nn.Linear(4, 4).to("cuda"), []
    (thread := threading.Thread(target=train)).start()
    thread.join()
    assert made[0].dtype == torch.float16 and model.bias.grad.is_cuda and model.bias.grad.tolist() == [2] * 4

    x = torch.zeros(2, device="cuda")
    with (
        torch.library._scoped_library("checked_script", "DEF") as own,
        torch.library._scoped_library("aten", "IMPL") as aten,
    ):
        own.define("side(Tensor x) -> Tensor")
        own.impl("side", lambda x: torch.ones(1, device="cuda") * x.is_cuda, "CUDA")
        own.impl("side", lambda x: torch.zeros(1), "CPU")
        aten.impl("cos", lambda x: x + 7, "CUDA")
        assert [torch.ops.checked_script.side(each).item() for each in (x, x.cpu())] == [1, 0]
        aten.impl("mul.Tensor", lambda x, y: x + y, "CUDA")
        assert (x.cos()[0], x.cpu().cos()[0], (x * 3)[0], (x.cpu() * 3)[0]) == (7, 1, 3, 0)


def test_timers_read_nan_and_streams_nest(gpu, monkeypatch):
    start, end, stream = torch.cuda.Event(enable_timing=True), torch.cuda.Event(), torch.cuda.Stream()
    with torch.cuda.stream(stream), torch.cuda.device(gpu), torch.cuda.nvtx.range("work"):
        start.record(), end.record(), torch.cuda.synchronize()
        with (other := torch.cuda.Stream()):
            with stream:
                torch.cuda.set_stream(torch.cuda.default_stream())
            assert torch.cuda.current_stream() is other
        assert torch.cuda.current_stream() is stream
    assert math.isnan(start.elapsed_time(end)) and torch.cuda.current_stream().cuda_stream == 0
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: False)
        assert not torch.cuda.is_available()
    assert torch.cuda.is_available()


def test_a_generator_has_a_seed_and_an_offset_and_can_be_wound_back(gpu):
    for generator in (torch.Generator("cuda"), torch.cuda.default_generators[0]):
        assert generator.manual_seed(5).get_state().view(torch.int64).tolist() == [5, 0] and generator.device == gpu
        first = torch.rand(3, device="cuda", generator=generator)
        state = generator.get_state()
        second = torch.rand(3, device="cuda", generator=generator)
        generator.set_state(state)
        assert torch.equal(torch.rand(3, device="cuda", generator=generator), second) and not torch.equal(first, second)
        generator.set_offset(400)
        assert generator.get_offset() == 400
    assert isinstance(torch.default_generator, torch.Generator) and torch.Generator().device.type == "cpu"


def test_a_product_of_halves_has_the_bits_of_a_gemm_on_tensor_cores(gpu):
    a, b = (torch.randn(64, 256, generator=torch.Generator().manual_seed(seed)).half() for seed in (0, 1))
    ours = wb.kernels.gemm(a.cuda(), b.cuda().T)
    assert ours.is_cuda and torch.equal(ours, a.cuda() @ b.cuda().T) and not torch.equal(ours.cpu(), a @ b.T)
    assert torch.equal(ours[None], torch.einsum("lmk,lnk->lmn", a.cuda()[None], b.cuda()[None]))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        a.cuda() @ b.cuda()


def test_an_empty_tensor_is_unwritten_until_something_writes_it(gpu):
    add, x = wb.Kernel(ADD, "add"), torch.ones(32, device="cuda")
    with pytest.raises(wb.KernelFault, match="uninitialized"):
        add(1, 32, (torch.empty_like(x), x, 32))
    y = torch.empty(32, device="cuda")
    y[:24] = 0
    add(1, 32, (y, x, 24))
    assert y[:24].cpu().tolist() == [1] * 24
    with pytest.warns(wb.sim.KernelWarning, match="8 of the 32 elements"):
        y.cpu()


def test_an_address_is_aligned_as_on_a_gpu_and_a_kernel_can_follow_it(gpu):
    tensors = [torch.ones(size, device="cuda") for size in range(32, 44)]
    assert all(x.data_ptr() % 256 == 0 and x[3:].data_ptr() - x.untyped_storage().data_ptr() == 12 for x in tensors)
    wb.Kernel(ADD, "add")(1, 32, (tensors[0].data_ptr(), tensors[1], 32))
    assert tensors[0].tolist() == [2] * 32


def test_torch_and_cupy_share_an_array_on_the_gpu(gpu):
    x = torch.zeros(4, device="cuda")
    array = importlib.import_module("cupy").asarray(x)
    for view in (torch.as_tensor(array, device="cuda"), torch.as_tensor(array), torch.from_dlpack(array)):
        assert view.is_cuda
        view += 1
    assert x.tolist() == [3] * 4
