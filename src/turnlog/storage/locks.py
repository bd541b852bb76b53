"""The store-wide locks. A session's own lock is its name."""

SETUP = b"turnlog\0"
# Also taken by whatever updates several heads, as a sealer does, so that none deadlock.
SEAL = b"turnlog\1"
# Also taken by whatever updates several data keys.
ROTATION = b"turnlog\2"
# Shared by those who make a session, so that none wraps its key under a retired one.
KEYRING = b"turnlog\3"
# Taken to fill the indexes and to destroy, so that no erased actor is put back into them.
INDEX = b"turnlog\4"
# Shared by every write. Whoever takes it alone has no writer beside it, and passes the fence.
FENCE = b"turnlog\5"
# Taken by a migration, which is the only write that may find the tables in an older format.
MIGRATION = b"turnlog\6"
# With MIGRATION, on SQLite: the write raises InUseError if another connection has the file open.
ALONE = b"turnlog\7"
# Taken to change the rows of turnlog_state that upkeep and the witnesses keep.
UPKEEP = b"turnlog/upkeep"
