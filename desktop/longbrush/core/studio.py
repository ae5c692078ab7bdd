"""The parts of the core, built once by an entry point and passed down."""

import logging
import logging.handlers

from longbrush.core.clouds.clouds import Clouds
from longbrush.core.home import Home, location_file
from longbrush.core.hosts.connector import Connector
from longbrush.core.hosts.store import HostStore
from longbrush.core.library.library import Library
from longbrush.core.vault import SecretStore
from longbrush_agent.contract.errors import LongbrushError


class Studio:
    def __init__(self, home: Home) -> None:
        if home.is_unreadable:
            message = (
                f"{location_file()} says where your library is, "
                "but it is damaged or from a newer Longbrush."
            )
            remedy = "Choose your library again, in Settings or with `longbrush library open`."
            raise LongbrushError("bad_home", message, remedy)
        if home.is_chosen and not home.holds_library:
            message = f"Your library was not found at {home.root}."
            remedy = (
                "Connect its drive, or open another in Settings or with `longbrush library open`."
            )
            raise LongbrushError("bad_home", message, remedy)
        try:
            home.locks.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            message = f"Longbrush cannot use its folder {home.root}: {error.strerror}."
            remedy = "Check its permissions, or point LONGBRUSH_HOME at another folder."
            raise LongbrushError("bad_home", message, remedy) from error
        self.home = home = home.refreshed()
        self.library = Library(home)
        self.hosts = HostStore(home.hosts)
        self.secrets = SecretStore()
        self.clouds = Clouds(home, self.secrets)
        self.connector = Connector(home, self.hosts, self.secrets)


def log_to_file(home: Home) -> None:
    handler = logging.handlers.RotatingFileHandler(
        home.log, maxBytes=2 << 20, backupCount=1, encoding="utf-8", delay=True
    )
    logging.basicConfig(handlers=[handler], format="%(asctime)s %(name)s %(message)s")
    logging.raiseExceptions = False  # the log's disk may be full
