"""Looking for workers that have outlived their bulk render, in case its controller could not."""

from datetime import datetime, timedelta

from longbrush.core.bulk.keys import lane_key
from longbrush.core.clouds.rental import RentalState
from longbrush.core.library.jobs import StoredJob
from longbrush.core.studio import Studio
from longbrush_agent.contract.errors import LongbrushError
from longbrush_agent.contract.fleet import Cloud, lane_prefix
from longbrush_agent.contract.lane_clouds import LANE_CLOUDS
from longbrush_agent.contract.providers import PROVIDERS
from longbrush_agent.fleet import bucket_layout

WATCHED = timedelta(days=45)


def sweep_lanes(studio: Studio) -> list[str]:
    """Destroy the machines that ended fleets left at a provider. Return warnings."""
    prefixes: dict[Cloud, list[str]] = {}
    doubtful: set[Cloud] = set()
    for job in studio.library.jobs.fleets(since=datetime.now().astimezone() - WATCHED):
        if not ((history := job.fleet_history) and (report := history.report)):
            continue
        fleet = history.fleet
        if fleet.cloud in PROVIDERS and not job.has_lanes:
            # Not later rounds, which a copy of this library may have started.
            rounds = (f"{lane_prefix(job.id)}r{number}w" for number in range(history.round + 1))
            prefixes.setdefault(fleet.cloud, []).extend(rounds)
            if report.leftovers or not report.outcome:
                doubtful.add(fleet.cloud)
    warnings = []
    for cloud, starts in prefixes.items():
        title = PROVIDERS[cloud].title
        try:
            provider = studio.clouds.provider(cloud, lane_key(studio, cloud)["key"])
            for machine in provider.machines():
                if machine.state != RentalState.GONE and machine.label.startswith(tuple(starts)):
                    provider.destroy(machine.ref)
                    warning = f"A bulk render had left a machine at {title}. It is destroyed."
                    warnings.append(warning)
        except LongbrushError as error:
            if cloud in doubtful:  # or else its key has been revoked, as the user was told to
                warnings.append(f"{title} cannot be checked for a bulk render's machines. {error}")
    return warnings


def leftovers_warning(job: StoredJob) -> str:
    title = LANE_CLOUDS[bucket_layout.fleet_of(job.job).cloud].title
    return (
        f"Not every spot machine was seen to end. Look at {title} for machines whose names start "
        f"with {lane_prefix(job.id)}, which may still be billing."
    )
