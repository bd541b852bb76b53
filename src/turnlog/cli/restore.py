"""The command for after a restore."""

from pathlib import Path

from turnlog.cli.context import Context, command
from turnlog.cli.prove import CHECKPOINT_OUTPUT, checkpoint_file, hand_over


@command("record-restore", records=True)
@CHECKPOINT_OUTPUT
def record_restore(context: Context, path: Path | None) -> None:
    """Put a restore from backup on record, and sign a new checkpoint."""
    with checkpoint_file(path) as file:
        hand_over(context, context.store().record_restore(**context.who), file)


COMMANDS = [record_restore]
