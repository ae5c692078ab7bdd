"""The disks of stopped machines, which bill until they are destroyed."""

import time
from datetime import datetime

from longbrush.core.clouds.offers import HOURS_A_MONTH, dollars
from longbrush.core.clouds.rental import Rental, RentalState
from longbrush.core.clouds.rental_store import RentalRecords
from longbrush.core.renting.wording import volume_words
from longbrush_agent.contract.wording import plural

DAY_S = 86_400


def stopped_since(rental: Rental) -> float:
    return max(rental.marks[-1].at if rental.marks else rental.created_at, rental.ran_at)


def destroy_at(rental: Rental) -> float | None:
    """Return when a stopped machine is due to be destroyed, if the user has asked for that."""
    if rental.state != RentalState.STOPPED or not rental.limits.destroy_after_days:
        return None
    return stopped_since(rental) + rental.limits.destroy_after_days * DAY_S


def disk_notice(rental: Rental) -> str:
    """Describe what a stopped machine still costs; empty for any other machine."""
    if rental.state != RentalState.STOPPED or rental.wish or not rental.rate:
        return ""
    days = int((time.time() - stopped_since(rental)) // DAY_S)
    state = f"has been stopped for {plural(days, 'day')}" if days else "is stopped"
    cost = f"{dollars(rental.rate * 24)} a day, or {dollars(rental.rate * HOURS_A_MONTH)} a month"
    notice = f"{rental.name} {state}. Its disk costs {cost}, until it is destroyed."
    if (due := destroy_at(rental)) and due > time.time():
        day = datetime.fromtimestamp(due)
        notice += f" Longbrush destroys it when it first runs on or after {day.day} {day:%B}."
    return notice


def disk_notices(records: RentalRecords) -> list[str]:
    """Describe the cost of each stopped machine, and each volume that no running machine uses."""
    notices = [notice for rental in records.rentals if (notice := disk_notice(rental))]
    for volume in records.volumes:
        is_in_use = (user := records.user_of(volume)) and user.state.is_on
        if volume.rate and not volume.wish and not is_in_use:
            cost = f"{dollars(volume.rate * HOURS_A_MONTH)} a month"
            what = f"{volume.name}, {volume_words(volume)}"
            notices.append(f"{what}, costs {cost} until you delete it.")
    return notices
