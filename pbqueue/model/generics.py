"""Reading at run time what a generic class was subscripted with."""

from typing import Any, TypeVar, get_args, get_origin


def declared_types(instance: object, base: type, defaults: tuple[Any, ...]) -> tuple[Any, ...]:
    """The type arguments of `base`: from the subscript, else from a subclass's bases."""
    bases = (vars(cls).get("__orig_bases__", ()) for cls in type(instance).__mro__)
    aliases = [getattr(instance, "__orig_class__", None), *(a for some in bases for a in some)]
    bound: dict[object, Any] = {}
    for alias in aliases:
        origin = get_origin(alias)
        arguments = [_filled_in(argument, bound) for argument in get_args(alias)]
        if origin is base:
            pairs = zip([*arguments, *defaults[len(arguments) :]], defaults, strict=True)
            return tuple(default if isinstance(a, TypeVar) else a for a, default in pairs)
        bound |= dict(zip(getattr(origin, "__parameters__", ()), arguments, strict=False))
    return defaults


def _filled_in(argument: Any, bound: dict[object, Any]) -> Any:
    """`T` or `list[T]`, with what a subclass or the subscript has made of `T`."""
    if isinstance(argument, TypeVar):
        return bound.get(argument, argument)
    variables = getattr(argument, "__parameters__", ())
    if any(variable in bound for variable in variables):
        return argument[tuple(bound.get(variable, variable) for variable in variables)]
    return argument
