"""Reading at run time what a generic class was subscripted with."""

from typing import Any, TypeVar, get_args, get_origin


def declared_types(instance: object, base: type, defaults: tuple[Any, ...]) -> tuple[Any, ...]:
    """The type arguments of `base`: from the subscript, else from a subclass's bases."""
    bases = (vars(cls).get("__orig_bases__", ()) for cls in type(instance).__mro__)
    aliases = [getattr(instance, "__orig_class__", None), *(a for some in bases for a in some)]
    bound: dict[object, Any] = {}
    for alias in aliases:
        origin = get_origin(alias)
        arguments = [bound.get(a, a) if isinstance(a, TypeVar) else a for a in get_args(alias)]
        if origin is base:
            pairs = zip([*arguments, *defaults[len(arguments) :]], defaults, strict=True)
            return tuple(default if isinstance(a, TypeVar) else a for a, default in pairs)
        bound |= dict(zip(getattr(origin, "__parameters__", ()), arguments, strict=False))
    return defaults
