"""A provider. A real one would call its service in `complete`, or give only a `url`."""

from banyan.providers import Call, Model, Price, Provider


async def complete(call: Call) -> str:
    """Repeat the last word that was said, which is a floor for any benchmark."""
    return call.request.messages[-1].text.split()[-1]


parrot = Provider(complete=complete, models=[Model("grey", context_window=32_000, price=Price(0, 0))])
