"""The error that asks the user for a password or a passphrase."""

from longbrush_agent.contract.errors import LongbrushError


class SecretNeededError(LongbrushError):
    """Ask the user `question`, pass the answer to `SecretStore.offer(name, ...)`, and retry."""

    def __init__(self, name: str, question: str, message: str) -> None:
        super().__init__("secret_needed", message)
        self.name = name
        self.question = question
