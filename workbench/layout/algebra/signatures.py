"""The types that the algebra takes and gives."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Concatenate, ParamSpec, Protocol, SupportsIndex, TypeVar, Union, cast, overload

from ..core.layout import Layout
from ..core.swizzle import AnyLayout
from ..core.tuples import IntTupleLike

if TYPE_CHECKING:
    from .tensor import Tensor

LayoutOrTensor = Union[AnyLayout, "Tensor"]
Bare = AnyLayout | str | IntTupleLike  # a layout without an array, or its text, or its shape
LayoutLike = Union[Bare, "Tensor"]
TilerLike = AnyLayout | str | SupportsIndex | Sequence["TilerLike"] | None
#: What `as_tiler` makes of one.
PlainTiler = Layout | int | tuple["PlainTiler", ...] | None
Same = TypeVar("Same", bound=LayoutOrTensor)
_P = ParamSpec("_P")


class _SameKind(Protocol[_P]):
    @overload
    def __call__(self, layout: Same, /, *args: _P.args, **kwargs: _P.kwargs) -> Same: ...
    @overload
    def __call__(self, layout: str, /, *args: _P.args, **kwargs: _P.kwargs) -> AnyLayout: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, layout: IntTupleLike, /, *args: _P.args, **kwargs: _P.kwargs) -> Layout: ...
    @overload
    def __call__(self, layout: LayoutLike, /, *args: _P.args, **kwargs: _P.kwargs) -> LayoutOrTensor: ...


def same_kind(function: Callable[Concatenate[LayoutLike, _P], LayoutOrTensor]) -> _SameKind[_P]:
    """Tells an editor that a layout gives a layout, and a tensor a tensor. The function stays as it is."""
    return cast(_SameKind[_P], function)
