"""Records on disk. It knows no model: each one turns itself into a `Record`, and back."""

from evostream.store.files import read, read_notes, write, write_fleet
from evostream.store.fleet_file import Checkpoint, SavedFleet
from evostream.store.records import (
    DAMAGE,
    VERSION,
    ModelFileError,
    Pathlike,
    Record,
    decoded,
    decoded_all,
    encoded,
    encoded_all,
    encoded_key,
    reporting_damage,
)
