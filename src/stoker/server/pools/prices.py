"""A pool's own `hourly_price`, which says what one type of machine costs and no other."""

from dataclasses import replace

from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.pools import Offer, PoolSettings, dollars
from stoker.providers.base import find_provider
from stoker.scaling import leases

_OWN = "hourly_price"


def review_own_price(settings: PoolSettings, before: PoolSettings | None) -> None:
    """Refuses a price for a type that is not named, unless the pool has had it all along."""
    is_kept = before and _lacks_type(before) and before.hourly_price == settings.hourly_price
    if _lacks_type(settings) and not is_kept:
        option = f"{settings.provider}.{find_provider(settings.provider).type_option}"
        raise Refused(
            f"hourly_price is the price of one machine type. Name that in {option}, or leave the "
            "price out to get the cheapest type that fits."
        )


def at_own_price(offers: list[Offer], settings: PoolSettings) -> list[Offer]:
    """Takes offers at their provider's prices."""
    if (own := settings.hourly_price) is None:
        return offers
    is_unnamed = _lacks_type(settings)
    return [
        offer
        if is_unnamed and own < offer.hourly_price
        else replace(offer, hourly_price=own, price_source=_OWN, price_warning=_warning(offer, own))
        for offer in offers
    ]


def raise_understated(state: State, pool_id: int) -> None:
    """Books the list price where an earlier release booked a lower one for a type it had chosen."""
    fleet = state.fleets.get(pool_id)
    if not (fleet and _lacks_type(fleet.pool.settings)):
        return
    pool, known = fleet.pool, find_provider(fleet.pool.settings.provider).list_prices

    def corrected(offer: Offer) -> Offer:
        price = known.get(offer.machine_type, 0)
        is_low = offer.price_source == _OWN and offer.hourly_price < price
        return replace(offer, hourly_price=price, price_source="a table") if is_low else offer

    for lease in (*fleet.past, *fleet.leases.values()):
        if (offer := corrected(lease.offer)) != lease.offer:
            lease.offer = offer
            fleet.past_cost.clear()
            leases.save(state, lease)
    if (offers := tuple(map(corrected, pool.offers))) != pool.offers:
        pool.offers = offers
        leases.save_pool(state, pool)
        price = dollars(offers[0].hourly_price)
        text = f"{offers[0].machine_type} costs {price} an hour, so that is booked, not {_OWN}."
        leases.say(state, pool, text, "warning")


def _lacks_type(settings: PoolSettings) -> bool:
    if settings.hourly_price is None:
        return False
    option = find_provider(settings.provider).type_option
    return option is not None and not settings.options.get(option)


def _warning(offer: Offer, own: float) -> str | None:
    if own >= offer.hourly_price:
        return None
    return (
        f"{_OWN} is {dollars(own)}, but {offer.machine_type} costs {dollars(offer.hourly_price)} "
        f"an hour (from {offer.price_source or 'its provider'}). The budget counts {dollars(own)}, "
        "so leave it out unless that is what you pay."
    )
