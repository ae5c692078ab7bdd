"""The registry of the providers that machines are rented from."""

from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.providers import runpod, vast
from longbrush_agent.contract.providers.spec import ProviderSpec, Routes

PROVIDERS = {each.key: each for each in (runpod.SPEC, vast.SPEC)}


def provider_named(name: str) -> ProviderSpec:
    """Return the provider with this key or title. An unknown name is an error."""
    for spec in PROVIDERS.values():
        if name.lower().replace(".", "") in (spec.key, spec.title.lower().replace(".", "")):
            return spec
    remedy = f"Choose {' or '.join(PROVIDERS)}. Add any other machine by its SSH line."
    raise LongbrushError("bad_value", f"Longbrush cannot rent from {name}.", remedy)


def provider_titles(conjunction: str = "or") -> str:
    return f" {conjunction} ".join(spec.title for spec in PROVIDERS.values())


def routes_for(provider: str, api: str) -> Routes:
    """Return the requests with which a provider's machine stops itself."""
    self_stop = provider_named(provider).self_stop
    assert self_stop, "no machine may be rented without a way to stop itself"
    return self_stop(api)
