import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.runtime.support import Exported, allocated_at
from workbench import runtime


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def random_views(count=40):
    rng = np.random.default_rng(0)
    for _ in range(count):
        shape = rng.integers(1, 6, rng.integers(1, 5))
        whole = rng.integers(0, 100, shape).astype(rng.choice(["u1", "f2", "i4", "f8"]))
        picks = tuple(slice(rng.integers(side), None, rng.choice([1, 2, -1])) for side in shape)
        yield whole[picks].transpose(rng.permutation(len(shape)))


@pytest.mark.parametrize("wrap", [lambda array: array, Exported], ids=["numpy", "dlpack"])
def test_any_view_is_described_and_seen_again_without_a_copy(wrap):
    for view in random_views():
        info = runtime.describe(wrap(view))
        assert (info.address, info.shape, info.dtype, info.device) == (view.ctypes.data, view.shape, view.dtype, None)
        np.testing.assert_array_equal(info.numpy(), view)
        np.testing.assert_array_equal(info.T.numpy(), view.T)
        assert np.shares_memory(info.numpy(), view)


@pytest.mark.parametrize("wrap", [lambda array: array, Exported], ids=["torch", "dlpack"])
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float16", "int8", "bool"])
def test_torch_tensors_keep_their_type_and_memory(torch, name, wrap):
    tensor = torch.arange(12.0).reshape(3, 4).to(getattr(torch, name)).T[1:]
    view = wb.to_host(wrap(tensor))
    assert (view.dtype.name, runtime.describe(wrap(tensor)).strides) == (name, (1, 4))
    np.testing.assert_array_equal(view.astype(np.float32), tensor.float())
    view[0, 0] = 0
    assert tensor[0, 0].item() == 0


def test_a_view_keeps_its_array_alive_and_read_only(torch):
    view = wb.to_host(torch.full((100_000,), 3.0, requires_grad=True))
    torch.zeros(100_000)
    assert (view == 3).all()
    assert not wb.to_host(np.broadcast_to(np.zeros(1), 4)).flags.writeable


@pytest.mark.parametrize("shape", [(2, 3), (0, 3), (), (1, 1), (2, 1, 3)])
def test_results_are_dense_and_of_the_inputs_kind(torch, shape):
    tensor, array = runtime.describe(torch.zeros(4, 4).T), runtime.describe(np.zeros((4, 4)).T)
    made = tensor.empty(shape, ml_dtypes.bfloat16)
    assert (made.dtype, made.shape, made.is_contiguous()) == (torch.bfloat16, shape, True)
    made = array.empty(shape, torch.bfloat16)
    assert (made.dtype, made.shape, made.flags.c_contiguous) == (ml_dtypes.bfloat16, shape, True)


def test_geometry_tells_apart_what_a_prepared_launch_depends_on():
    a = np.zeros((8, 16), np.float32)
    variants = [a, a.T, a[:4], a.view(np.int32), a[:, :4], a[:, 1:5], a[:, 4:8]]
    assert len(set(map(runtime.geometry, variants))) == len(variants)
    assert runtime.geometry(a[:, :4]) == runtime.geometry(a[:, 8:12])


def test_where_the_host_allocated_an_array_does_not_count(torch):
    """A kernel finds each allocation on a multiple of 256 bytes, as on a GPU."""
    first_byte = wb.Kernel(
        'extern "C" __global__ void where(char* x, int* skew) { *skew = (unsigned long long)x % 256; }', "where"
    )
    arrays = [allocated_at(start, 300) for start in range(0, 256, 16)]
    assert len(set(map(runtime.geometry, arrays))) == 1
    for array in [*arrays, *map(torch.from_numpy, arrays)]:
        for offset in (0, 3, 16, 48, 260):
            seen = np.zeros(1, np.int32)
            first_byte(1, 1, (array[offset:], seen))
            assert runtime.describe(array[offset:]).skew == seen[0] == offset % 256


def test_arrays_whose_memory_a_kernel_would_misread_are_refused(torch):
    refused = {
        "not list": [1, 2],
        ">f4": np.zeros(3, ">f4"),
        "object": np.zeros(3, object),
        "whole elements": np.zeros(3, "u1,f4")["f1"],
        "'meta'": torch.zeros(3, device="meta"),
        "to_dense": torch.zeros(3).to_sparse(),
        "resolve_conj": torch.zeros(3, dtype=torch.complex64).conj(),
        "resolve_neg": torch.zeros(3, dtype=torch.complex64).conj().imag,
    }
    for words, array in refused.items():
        with pytest.raises(TypeError, match=words):
            runtime.describe(array)


def test_without_an_able_gpu_arrays_stay_and_the_chip_is_the_h100():
    a, b = np.zeros(2), np.ones(2)
    moved = wb.to_device(a, b, arch="sm_999a")
    assert moved[0] is a and moved[1] is b
    assert (wb.chip(a).target, wb.chip(a).sm_count, wb.chip(a).shared_per_block) == ("sm_90a", 132, 232448)


@pytest.mark.parametrize(
    ("capability", "runs"),
    [
        (75, ""),
        (86, "None sm_80"),
        (90, "None sm_80 sm_90 sm_90a"),
        (103, "None sm_80 sm_90 sm_100f"),
        (120, "None sm_80 sm_90 sm_120a"),
    ],
)
def test_which_cards_run_which_targets(capability, runs):
    card = runtime.Chip("card", capability, 1, 1, 1, 1, device=0)
    targets = [None, "sm_80", "sm_90", "sm_90a", "sm_100f", "sm_120a"]
    assert [str(target) for target in targets if card.can_run(target)] == runs.split()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: wb.kernels.gemm(x.data, x),
        lambda x: wb.kernels.gemm(x.data, x.data, out=x),
        lambda x: wb.kernels.linear(x[None], x.data),
        lambda x: wb.kernels.transpose(x),
        lambda x: wb.kernels.attention(*[x[None, None]] * 3),
        lambda x: wb.kernels.sme_gemm(x, x),
        lambda x: wb.quantize(x, "mxfp4"),
        lambda x: wb.Quantized("e4m3", x.astype(np.uint8)),
        lambda x: wb.TensorMap(x, (8, 8)),
        lambda x: wb.Kernel("__global__ void k(short* x) {}", "k")(1, 1, (x,)),
        wb.prune,
        wb.compress,
        wb.to_device,
        wb.to_host,
    ],
)
def test_a_mask_is_never_ignored(call):
    with pytest.raises((TypeError, wb.LaunchError), match="mask"):
        call(np.ma.array(np.zeros((16, 16), np.float16), mask=np.eye(16)))


@pytest.mark.filterwarnings("ignore:.*MaskedTensor")
def test_a_tensor_whose_memory_does_not_hold_its_values_is_refused(torch):
    masked = torch.masked.masked_tensor(torch.ones(16, 16, dtype=torch.float16), torch.eye(16, dtype=torch.bool))
    with pytest.raises(TypeError, match="MaskedTensor"):
        wb.to_host(masked)
    with pytest.raises(TypeError, match="MaskedTensor"):
        wb.kernels.transpose(masked)
