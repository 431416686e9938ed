"""For the public classes that ``class Name[T]`` would leave invariant.

A checker infers variance from every member, such as a named tuple's ``_replace`` or a typed
dict's keys. But users need a ``Flow[bool]`` to pass for a ``Flow[int]``.
"""

from typing import Any, TypeVar

K_co = TypeVar("K_co", covariant=True)
T_co = TypeVar("T_co", covariant=True)
T_contra = TypeVar("T_contra", contravariant=True)
Item_co = TypeVar("Item_co", covariant=True, default=Any)
