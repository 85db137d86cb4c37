"""A Griffe extension that makes the reference show the API as a caller meets it."""

import griffe

INTERNAL = "pbqueue's own use"


class PublicApi(griffe.Extension):
    def on_function_instance(self, *, func: griffe.Function, **_: object) -> None:
        """Show what a `@blocking` function returns, and not the generator that it is written as."""
        is_blocking = any(str(mark.value) == "blocking" for mark in func.decorators)
        if is_blocking and isinstance(func.returns, griffe.ExprSubscript):
            func.returns = func.returns.slice

    def on_members(self, *, obj: griffe.Object, **_: object) -> None:
        for name, member in list(obj.members.items()):
            if isinstance(member, griffe.Object) and (is_internal(member) or is_twin(member)):
                del obj.members[name]


def is_internal(member: griffe.Object) -> bool:
    return bool(member.docstring and INTERNAL in member.docstring.value)


def is_twin(member: griffe.Object) -> bool:
    """The page says once that each call has an asyncio twin."""
    return isinstance(member, griffe.Attribute) and str(member.value).startswith("awaitable(")
