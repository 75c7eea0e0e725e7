"""The library's calls under autograd and `torch.compile`, on CPU tensors in the simulator and again on a GPU."""

import itertools
import pickle

import numpy as np
import pytest

import workbench as wb
from workbench import kernels
from workbench.kernels.ops.gemm.epilogues import SIGNATURE
from workbench.runtime import GradientError

torch = pytest.importorskip("torch")
F = torch.nn.functional
SMALL = kernels.GemmConfig(tile=(64, 64, 64), stages=2)


@pytest.fixture
def normal(place):
    generator = torch.Generator().manual_seed(0)

    def make(*shape, dtype=torch.bfloat16, grad=False):
        values = torch.randn(shape, generator=generator)
        return values.to("cuda" if place.on_gpu else "cpu", dtype).requires_grad_(grad)

    return make


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def assert_same_gradients(ours, theirs, inputs, weight=1.0):
    """Against float64. The weights of the loss differ from element to element, so that a transpose would show."""
    exact_inputs = [x.detach().double().requires_grad_(x.requires_grad) for x in inputs]
    result, exact = ours(*inputs), theirs(*exact_inputs)
    weights = (torch.rand(exact.shape, generator=torch.Generator().manual_seed(1)) - 0.3).to(result) * weight
    result.backward(weights)
    exact.backward(weights.double())
    for given, twin in zip(inputs, exact_inputs, strict=True):
        assert (given.grad is None) == (twin.grad is None)
        if twin.grad is not None and twin.numel():
            assert given.grad.dtype == given.dtype
            torch.testing.assert_close(given.grad.double(), twin.grad, rtol=2**-7, atol=twin.grad.abs().max() * 2**-7)


def test_the_products_share_of_a_gradient_is_kept(normal):
    inputs = normal(24, 40, grad=True), normal(40, 40)
    with wb.watch() as runs:
        assert_same_gradients(lambda a, w: kernels.gemm(a, w) + a, lambda a, w: a @ w + a, inputs)
    assert inputs[0].is_cuda or sum(run.name.startswith("gemm[") for run in runs) == 2


@pytest.mark.parametrize("activation", [None, "relu", "gelu", "silu"])
def test_every_term_of_the_epilogue_has_its_gradient(normal, activation):
    def theirs(a, b, bias, c):
        z = 0.25 * a @ b - 2 * c + bias
        return 3 * (getattr(F, activation)(z) if activation else z)

    def ours(a, b, bias, c):
        return kernels.gemm(a, b, bias, activation, out_scale=3, alpha=0.25, beta=-2, c=c)

    inputs = [normal(*shape, grad=True) for shape in ((24, 32), (32, 40), (40,), (24, 1))]
    assert_same_gradients(ours, theirs, inputs)


@pytest.mark.parametrize(
    ("a", "b", "c"), [((32,), (32, 8), (8,)), ((8, 32), (32,), ()), ((32,), (32,), ()), ((8, 0), (0, 8), (8, 8))]
)
def test_vectors_and_empty_sums(normal, a, b, c):
    inputs = [normal(*shape, grad=True) for shape in (a, b, c)]
    assert_same_gradients(lambda a, b, c: kernels.gemm(a, b, c=c), lambda a, b, c: a @ b + c, inputs)


@pytest.mark.parametrize(("a", "b"), [((2, 1, 8, 16), (3, 16, 8)), ((2, 8, 16), (16, 8)), ((16,), (2, 16, 8))])
def test_a_broadcast_operand_gets_the_sum_of_its_gradients(normal, a, b):
    inputs = [normal(*shape, grad=True) for shape in (a, b, (8,))]
    assert_same_gradients(kernels.gemm, lambda a, b, bias: a @ b + bias, inputs)


@pytest.mark.parametrize("rows", [(2, 12), ()])
def test_dense_linear(normal, rows):
    inputs = normal(*rows, 32, grad=True), normal(40, 32, grad=True)
    assert_same_gradients(kernels.linear, F.linear, inputs)
    with torch.no_grad():
        plain = kernels.linear(*inputs)
    assert torch.equal(kernels.linear(*inputs), plain)


@pytest.mark.parametrize(("weight", "size"), [(1e-9, 1e4), (1e7, 1e-4)])
def test_a_gradient_outside_the_range_of_float16_operands(normal, weight, size):
    inputs = [(normal(64, 32, dtype=torch.float16) * size).requires_grad_() for _ in "xw"]
    assert_same_gradients(kernels.linear, F.linear, inputs, weight)


def test_transpose_and_second_derivatives(normal):
    def penalty(multiply, transpose):
        def loss(a, b):
            (slope,) = torch.autograd.grad(transpose(multiply(a, b)).square().sum(), a, create_graph=True)
            return slope

        return loss

    inputs = normal(16, 24, grad=True), normal(24, 8, grad=True)
    assert_same_gradients(penalty(kernels.gemm, kernels.transpose), penalty(torch.matmul, torch.t), inputs)


def test_what_the_backward_does_not_read_may_change_before_it(normal):
    a, b, c = normal(16, 16, grad=True) * 1, normal(16, 16), normal(16, 16)
    result = kernels.gemm(a, b, c=c)
    for tensor in a, c, result:
        tensor += 1
    result.sum().backward(retain_graph=True)
    b += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def copy_kernel():
    return wb.Kernel("__global__ void copy(short* to, short* from) { to[threadIdx.x] = from[threadIdx.x]; }", "copy")


WITHOUT_BACKWARD = {
    "epilogue": lambda x, y: kernels.gemm(x, y, epilogue=f"{SIGNATURE} {{ return x; }}"),
    "int8": lambda x, y: kernels.gemm(y, x, out_dtype="int8"),
    "fp8": lambda x, y: kernels.linear(y, x, torch.float8_e4m3fn),
    "out": lambda x, y: kernels.gemm(y, y, c=x, out=y.clone()),
    "into": lambda x, y: kernels.gemm(y, y, out=x),
    "attention": lambda x, y: kernels.attention(y[None, None], y[None, None], x[None, None]),
    "mla": lambda x, y: kernels.mla_decode(x.repeat(1, 9)[None, :2], y.repeat(1, 9)[None], [5]),
    "quantize": lambda x, y: wb.quantize(x, "mxfp4"),
    "tensor_scale": lambda x, y: wb.quantize(y, "nvfp4", tensor_scale=x[0, 0].abs() + 1),
    "4-bit": lambda x, y: kernels.linear(x, wb.quantize(y, "mxfp4")),
    "scales": lambda x, y: wb.Quantized("fp8_block", y.view(torch.uint8), x[:, :1].float()),
    "prune": lambda x, y: wb.prune(x),
    "compress": lambda x, y: wb.compress(x * 0),
    "sparse": lambda x, y: kernels.linear(x, wb.compress(wb.prune(y))),
    "kernel": lambda x, y: copy_kernel()(1, 32, (y, x)),
    "prepared": lambda x, y: copy_kernel().prepare(1, 32, (y, y))(y, x),
}


@pytest.mark.parametrize("name", WITHOUT_BACKWARD)
def test_a_call_without_a_backward_refuses_a_gradient_even_when_it_is_warm(normal, name):
    x, y = normal(64, 64, grad=True), normal(64, 64)
    with torch.no_grad():
        WITHOUT_BACKWARD[name](x, y)
    with pytest.raises(GradientError, match="has no backward"):
        WITHOUT_BACKWARD[name](x, y)


def test_a_gradient_is_refused_beside_another_librarys_array_and_in_forward_mode():
    x = torch.ones(16, 16, dtype=torch.float16)
    with pytest.raises(GradientError, match="not all torch's"):
        kernels.gemm(np.ones((16, 16), np.float16), x.clone().requires_grad_())
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x, x)
        for call in kernels.gemm, kernels.linear, lambda *pair: copy_kernel()(1, 32, pair):
            with pytest.raises(GradientError):
                call(x, dual)


@pytest.mark.gpu("sm_80")
def test_a_copy_to_the_gpu_stays_in_the_graph():
    x = torch.ones(4, requires_grad=True)
    (2 * wb.to_device(x)).sum().backward()
    assert x.grad.tolist() == [2] * 4


@pytest.mark.parametrize(
    "write",
    [
        lambda saved, other: kernels.gemm(other, other, out=saved),
        lambda saved, other: kernels.gemm(other[:8], other, out=saved[8:]),
        lambda saved, other: copy_kernel()(1, 32, (saved, other)),
        lambda saved, other: copy_kernel().prepare(1, 32, (other, other))(saved, other),
    ],
)
def test_overwriting_a_saved_tensor_is_torchs_own_error_and_reading_one_is_not(normal, write):
    w, first, second = normal(16, 16, grad=True), normal(16, 16), normal(16, 16)
    write(first, second)  # so that the next call is warm
    overwritten, read = (w * first).sum(), (w * second).sum()
    write(first, second)
    read.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        overwritten.backward()


def test_inference_mode(normal):
    with torch.inference_mode():
        a = normal(16, 16)
        assert torch.equal(kernels.gemm(a, a, out=torch.empty_like(a)), kernels.gemm(a, a))


def everything(x, w, config=None):
    heads = x[None, None]
    four_bit, sparse = wb.quantize(w, "nvfp4"), wb.compress(wb.prune(w))
    return (
        kernels.gemm(x, w, w[0], "relu", np.float32, 0.5, config, c=x, beta=2),
        kernels.gemm(x, w, out=torch.empty_like(x)),
        kernels.linear(heads, w),
        kernels.transpose(x),
        kernels.attention(heads, heads, heads, True, scale=0.1),
        kernels.attention(heads[:, :, :2], heads, heads, True, lengths=[5]),
        kernels.mla_decode(x.repeat(1, 9)[None, :2], w.repeat(1, 9)[None], [5], page_table=x.new_zeros(1, 1).int()),
        kernels.linear(x, four_bit, "float32"),
        kernels.linear(wb.quantize(x, "fp8_block"), wb.quantize(w, "fp8_block", block=(128, 128))),
        kernels.linear(x, sparse),
        four_bit.dequantize(torch.bfloat16),
    )


def test_a_whole_graph_takes_every_call_and_gives_the_same_bits(normal):
    x, w = normal(24, 64), normal(64, 64)
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    for ours, eager in zip(compiled(x, w, SMALL), everything(x, w, SMALL), strict=True):
        assert torch.equal(ours, eager)


def test_a_compiled_call_follows_its_sizes_configuration_and_weights(normal):
    def product(x, w, config):
        return kernels.linear(x, w, config=config)

    compiled, w = torch.compile(product, fullgraph=True, backend="aot_eager"), normal(64, 64)
    cases = [(w, SMALL), (w, SMALL.but(stages=3)), (w, SMALL.but(stages=4)), (wb.quantize(w, "mxfp4"), None)]
    cases += [(wb.quantize(w, "nvfp4"), None), (wb.compress(wb.prune(w)), None)]
    for (weights, config), rows in zip(cases, itertools.count(16, 8)):
        x = normal(rows, 64)
        with wb.watch() as ours:
            result = compiled(x, weights, config)
        with wb.watch() as eager:
            assert torch.equal(result, product(x, weights, config))
        assert [run.name for run in ours] == [run.name for run in eager]


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_training_through_a_compiled_graph(normal, backend):
    def ours(x, w, bias):
        return kernels.transpose(kernels.linear(kernels.gemm(x, w, bias, "gelu"), w))

    def theirs(x, w, bias):
        return F.linear(F.gelu(x @ w + bias), w).T

    inputs = [normal(*shape, grad=True) for shape in ((24, 32), (32, 40), (40,))]
    assert_same_gradients(torch.compile(ours, fullgraph=True, backend=backend), theirs, inputs)


def test_a_compiled_call_without_a_backward_is_refused(normal):
    q = normal(1, 1, 8, 64, grad=True)
    with pytest.raises(GradientError, match="`attention` has no backward"):
        torch.compile(lambda q: kernels.attention(q, q, q), backend="aot_eager")(q)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("tracer", ["export", "make_fx", "jit"])
def test_other_tracers_record_the_call_and_not_its_result(normal, tracer):
    from torch.fx.experimental.proxy_tensor import make_fx

    class Square(torch.nn.Module):
        def forward(self, x):
            return kernels.gemm(x, x, config=SMALL)

    trace = {
        "export": lambda module, x: torch.export.export(module, (x,)).module(),
        "make_fx": lambda module, x: make_fx(module)(x),
        "jit": torch.jit.trace,
    }[tracer]
    traced, x = trace(Square(), normal(16, 16)), normal(16, 16)
    assert torch.equal(traced(x), Square()(x))


def test_the_operators_keep_torchs_rules(normal):
    a, b = normal(16, 24, grad=True), normal(24, 8, grad=True)
    kernels.gemm(a, b)
    tests = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(torch.ops.workbench.gemm, (a, b), {"out_dtype": torch.float32}, test_utils=tests)
    torch.library.opcheck(torch.ops.workbench.transpose, (a,), test_utils=tests)


def test_the_calls_keep_their_names_and_can_be_pickled():
    assert pickle.loads(pickle.dumps(kernels.gemm)) is kernels.gemm
    assert "activation(alpha" in kernels.gemm.__doc__
