"""The meaning of each call of the stand-in runtime, a module for each subject. Importing one registers its calls."""

from workbench.frontends.programs.calls import (  # noqa: F401
    copies,
    crashes,
    cublas,
    curand,
    device,
    graphs,
    kernels,
    launches,
    memory,
    streams,
    tensor_maps,
)
from workbench.frontends.programs.calls.table import CALLS as CALLS
from workbench.frontends.programs.calls.table import arguments, plain_name
from workbench.frontends.programs.errors import Code, Lacking, ProgramError, Refused
from workbench.frontends.programs.process import BadAddress, Call
from workbench.frontends.programs.session import Session

#: After a trap these still work.
_ALWAYS = ("__", "cudaGetError", "cuGetError", "cudaDeviceReset", "signalled", "cublas", "curand")


def answer(cuda: Session, made: Call) -> int:
    name, outer, cuda.call = plain_name(made.name), getattr(cuda, "call", made), made
    try:
        if name not in CALLS:
            raise Lacking("")
        if cuda.failure and not name.startswith(_ALWAYS):
            return cuda.failure
        try:
            return CALLS[name](cuda, *arguments(CALLS[name], made)) or 0
        except BadAddress as error:
            text = f"is given a host pointer that leads to {error.args[0]:#x}, where the host has no memory."
            raise Refused(Code.INVALID_VALUE, text, cure="Check the pointer and the size.") from None
    except Lacking as use:
        raise ProgramError(
            f"{cuda.place()} calls {name}{use}, which the stand-in CUDA runtime lacks. The program was ended there."
        ) from None
    except Refused as refusal:
        if refusal.summary:
            cuda.report(refusal.kind, f"{name} {refusal.summary}", refusal.cure)
        if name.startswith(("cuda", "__cuda")):  # Only the runtime's own errors are kept for cudaGetLastError.
            cuda.threads[made.thread].error = refusal.code
        return cublas.INVALID_VALUE if name.startswith("cublas") else refusal.code
    finally:
        cuda.call = outer
