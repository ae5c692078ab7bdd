"""The Train room: datasets, setting a run up, and watching it."""
